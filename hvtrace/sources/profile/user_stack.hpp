// Walks a sample's copy of a thread's stack, from the running function outwards.
#pragma once

#include <optional>
#include <string_view>

#include "sources/profile/elf_image.hpp"
#include "sources/profile/registers.hpp"

namespace hvtrace {

class UserStack {
 public:
  // `copy` starts at the stack pointer. Its content is untrusted.
  UserStack(const UserRegisters& registers, std::string_view copy)
      : registers_(registers), copy_(copy), copy_start_(registers.stack) {}

  // An address in the current function. For a caller it lies in the call, which may be the function's last
  // instruction, and not at the place of return.
  uint64_t address() const { return registers_.program - (innermost_ ? 0 : 1); }
  // Goes on to the caller, by the rule of address(), or by the frame pointer if there is none. False if there
  // is no caller, or if it lies beyond the copy.
  bool step(const std::optional<FrameRule>& known_rule);

 private:
  std::optional<uint64_t> word_at(uint64_t address) const;

  UserRegisters registers_;
  std::string_view copy_;
  uint64_t copy_start_;
  bool innermost_ = true;
};

}  // namespace hvtrace
