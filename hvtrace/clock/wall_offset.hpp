// How this machine's wall clock stands to its continuous clock.
#pragma once

#include <sys/timex.h>

#include <algorithm>

#include "base/machine_clock.hpp"

namespace hvtrace {

// The wall clock less the continuous one lies in [least, most]. NTP slews the two alike and both run on in a
// sleep, so this changes only when the wall clock is set.
struct WallOffset {
  Nanos least;
  Nanos most;

  static WallOffset measure() {
    const Nanos before = continuous_now();
    const Nanos wall = read_clock(CLOCK_REALTIME);
    return {wall - continuous_now(), wall - before};
  }

  // The tightest of a few tries, since the first is slow while caches are cold.
  static WallOffset now() {
    WallOffset best = measure();
    for (int attempt = 0; attempt < 2; ++attempt) {
      const WallOffset next = measure();
      if (next.most - next.least < best.most - best.least) best = next;
    }
    return best;
  }

  // Covers any moment between this measurement and the other, even if the wall clock was set once meanwhile.
  WallOffset or_else(WallOffset other) const {
    return {std::min(least, other.least), std::max(most, other.most)};
  }
};

// How far the wall clock can be from the true date, as the time service has told the kernel. kNever if no
// service keeps the clock.
inline Nanos wall_clock_error() {
  timex state{};
  const int outcome = ::adjtimex(&state);
  return outcome < 0 || outcome == TIME_ERROR ? kNever : state.maxerror * 1us;
}

}  // namespace hvtrace
