// The lengths of x86-64 instructions, and where they pass control. That is all that finding a function's
// returns takes; the disassemblers that Debian has are either not static or larger than the whole agent.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace hvtrace {

struct X86Instruction {
  enum class Flow : uint8_t { kOnward, kCall, kReturn, kJump, kComputedJump };

  size_t bytes = 0;
  Flow flow = Flow::kOnward;
  int64_t distance = 0;  // Of a kJump, conditional or not, from the instruction's end.
};

// The first instruction of `code`. Empty if it is cut short, or is none that a compiler writes.
std::optional<X86Instruction> decode_x86(std::string_view code);

}  // namespace hvtrace
