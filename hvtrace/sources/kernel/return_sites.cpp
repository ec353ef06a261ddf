#include "sources/kernel/return_sites.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "sources/kernel/arm64_code.hpp"
#include "sources/kernel/x86_code.hpp"

namespace hvtrace {
namespace {

constexpr size_t kMaxReturnSites = 64;

class ReturnFinder {
 public:
  explicit ReturnFinder(const ElfFile& file) : file_(file) {}

  // GCC moves unlikely code, such as a catch block, into a part of its own.
  ReturnSites find(const std::string& function) {
    const std::optional<FunctionCode> main = file_.code_of(function);
    const std::optional<FunctionCode> cold = file_.code_of(function + ".cold");
    if (file_.processor() == Processor::kOther || !main || !read(*main) || (cold && !read(*cold)) ||
        returns_.size() > kMaxReturnSites)
      return {.risk = "its returns cannot be found in its code"};
    std::sort(starts_.begin(), starts_.end());
    for (const auto& [from, to] : jumps_) {
      // A probe in the middle of an instruction would change the program.
      const bool inside = to && (main->has(*to) || (cold && cold->has(*to)));
      if (inside && !std::binary_search(starts_.begin(), starts_.end(), *to))
        return {.risk = "its returns cannot be found in its code"};
      if (!inside && !file_.has_frame_at(from)) return {.risk = "it ends by a jump to another function"};
      calls_ |= !inside;
    }
    // Nothing is thrown without a call.
    if (!calls_) return {};
    if (returns_.empty()) throw Error("'" + function + "' never returns; make a slice of another function");
    return {returns_};
  }

 private:
  bool read(const FunctionCode& code) {
    using Flow = Instruction::Flow;
    const auto decode = file_.processor() == Processor::kX86 ? decode_x86 : decode_arm64;
    for (size_t at = 0; at < code.bytes.size();) {
      const std::optional<Instruction> instruction = decode(std::string_view(code.bytes).substr(at));
      if (!instruction) return false;
      const uint64_t address = code.address + at;
      starts_.push_back(address);
      calls_ |= instruction->flow == Flow::kCall;
      if (instruction->flow == Flow::kReturn) returns_.push_back(code.offset + at);
      at += instruction->bytes;
      if (instruction->flow == Flow::kComputedJump) jumps_.emplace_back(address, std::nullopt);
      if (instruction->flow == Flow::kJump)
        jumps_.emplace_back(address, code.address + at + static_cast<uint64_t>(instruction->distance));
    }
    return true;
  }

  const ElfFile& file_;
  std::vector<uint64_t> starts_;
  std::vector<uint64_t> returns_;
  std::vector<std::pair<uint64_t, std::optional<uint64_t>>>
      jumps_;           // From an address, to one if it is known.
  bool calls_ = false;  // Or it jumps to code that was not read, and that may call.
};

}  // namespace

ReturnSites find_return_sites(const ElfFile& file, const std::string& function) {
  if (file.has_section(".go.buildinfo")) {
    throw Error(
        "a Go program moves its stacks, and would crash on a probe of a return; make a slice of "
        "two plain probes, with --probe and the form event:");
  }
  if (!file.has_section(".gcc_except_table") && !file.imports("__cxa_throw")) return {};
  if (function.empty()) return {.risk = "it is given by an offset"};
  return ReturnFinder(file).find(function);
}

}  // namespace hvtrace
