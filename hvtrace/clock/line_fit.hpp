// The best guess at how two clocks relate, from samples that only bracket it.
#pragma once

#include <span>

#include "base/units.hpp"

namespace hvtrace {

// At `x` on one clock, the other was in [before, after]. An unknown side is -kNever or kNever.
struct Bracket {
  Nanos x;
  Nanos before;
  Nanos after;
};

struct Line {
  Nanos x{};
  Nanos time{};
  int64_t slope_ppb = 0;  // Beyond 1.

  Nanos at(Nanos other_x) const {
    const Nanos run = other_x - x;
    return time + run + Nanos{static_cast<int64_t>(Int128{run.count()} * slope_ppb / 1'000'000'000)};
  }
};

// The line with the widest margin to all brackets, so that only the tightest ones count. With one side
// unknown throughout, the line of slope 1 that touches the other. `brackets` is not empty.
Line fit_line(std::span<const Bracket> brackets, int64_t max_slope_ppb);

}  // namespace hvtrace
