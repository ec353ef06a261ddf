// What a program or library says of its own code: the functions' names, and how each finds its caller.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/handles.hpp"

struct Elf;
struct Dwarf_CFI_s;

namespace hvtrace {

// Where the caller's registers are, while one instruction runs. The frame's base is the caller's stack
// pointer, and the other two places count from it.
struct FrameRule {
  enum class Return : uint8_t { kOnStack, kInLinkRegister, kUnknown };

  bool from_frame_pointer = false;  // Otherwise the base counts from the stack pointer.
  int64_t base = 0;
  Return returns = Return::kUnknown;
  int64_t return_address = 0;
  std::optional<int64_t> frame_pointer{};  // Nothing if the function has not changed it.
};

// One instruction of a file.
struct CodePlace {
  std::string function{};  // Demangled, without its parameters. Empty if no symbol covers it.
  uint64_t start = 0;      // The function's offset in the file if that is known, or else the instruction's.
  std::optional<FrameRule> rule{};
};

// The file is untrusted. It is read and not mapped, so it may shrink meanwhile, and it is not kept open.
class ElfImage {
 public:
  // A file that is no ELF file, or whose tables take more than `max_bytes`, gives an image that knows less.
  ElfImage(const Fd& file, size_t max_bytes);

  CodePlace describe(uint64_t offset) const;
  // By the address at which the file was linked. Empty if no symbol covers it.
  std::string function_at(uint64_t address) const;
  // Its bytes. Empty if the file has none.
  const std::string& build_id() const { return build_id_; }
  size_t bytes() const;

 private:
  struct Segment {
    uint64_t offset;
    uint64_t bytes;
    uint64_t address;
  };
  struct Function {
    uint64_t address;
    uint32_t bytes;
    uint32_t name;  // Its place in `names_`.
  };

  void read_symbols(Elf* elf, uint32_t section_type, size_t max_bytes);
  void read_frames(const Fd& file, size_t max_bytes);
  std::optional<FrameRule> rule_at(uint64_t address) const;

  std::string build_id_;
  std::vector<Segment> segments_;
  std::vector<Function> functions_;  // By address.
  std::string names_;
  std::vector<uint64_t> starts_;  // The addresses of all functions, named or not, in order.
  size_t frame_bytes_ = 0;
  std::shared_ptr<Elf> frames_file_;
  std::shared_ptr<Dwarf_CFI_s> frames_;  // Reads from `frames_file_`.
};

// A symbol as a frame's name: at most 200 bytes.
std::string function_name(const std::string& symbol);

}  // namespace hvtrace
