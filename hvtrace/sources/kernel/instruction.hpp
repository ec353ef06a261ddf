// The length of a machine instruction, and where it passes control. That is all that finding a function's
// returns takes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace hvtrace {

struct Instruction {
  enum class Flow : uint8_t { kOnward, kCall, kReturn, kJump, kComputedJump };

  size_t bytes = 0;
  Flow flow = Flow::kOnward;
  int64_t distance = 0;  // Of a kJump, conditional or not, from the instruction's end.
};

}  // namespace hvtrace
