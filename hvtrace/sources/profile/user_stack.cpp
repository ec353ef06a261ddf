#include "sources/profile/user_stack.hpp"

#include <cstring>

namespace hvtrace {
namespace {

// A frame pointer points at its caller's, and the return address follows that.
constexpr FrameRule kByFramePointer{.from_frame_pointer = true,
                                    .base = 16,
                                    .returns = FrameRule::Return::kOnStack,
                                    .return_address = -8,
                                    .frame_pointer = -16};

}  // namespace

std::optional<uint64_t> UserStack::word_at(uint64_t address) const {
  uint64_t word = 0;
  if (copy_.size() < sizeof word || address - copy_start_ > copy_.size() - sizeof word) return std::nullopt;
  std::memcpy(&word, &copy_[address - copy_start_], sizeof word);
  return word;
}

bool UserStack::step(const std::optional<FrameRule>& known_rule) {
  const FrameRule rule = known_rule.value_or(kByFramePointer);
  const uint64_t base =
      (rule.from_frame_pointer ? registers_.frame : registers_.stack) + static_cast<uint64_t>(rule.base);
  const auto saved_at = [&](int64_t offset) { return word_at(base + static_cast<uint64_t>(offset)); };
  uint64_t caller = 0;
  if (rule.returns == FrameRule::Return::kOnStack && base > registers_.stack) {
    caller = saved_at(rule.return_address).value_or(0);
  } else if (rule.returns == FrameRule::Return::kInLinkRegister && innermost_) {
    caller = registers_.link();
  }
  // Just before a function returns, the saved value lies below the copy, and is back in its register.
  if (rule.frame_pointer) registers_.frame = saved_at(*rule.frame_pointer).value_or(registers_.frame);
  registers_.stack = base;
  registers_.program = caller & kCodeAddressMask;
  innermost_ = false;
  return caller != 0;
}

}  // namespace hvtrace
