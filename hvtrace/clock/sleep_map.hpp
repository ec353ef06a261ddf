// The last step to a trace on the absolute clock: takes the host's sleeps out of its continuous time.
#pragma once

#include <vector>

#include "clock/estimate.hpp"

namespace hvtrace {

class SleepMap {
 public:
  struct Sleep {
    Nanos start;  // The best guess, on the continuous clock.
    Nanos length;
  };

  // At continuous time `now`, the absolute clock was `behind` it, give or take `slack`. Calls come in order.
  // Returns the sleep since the last call, of length 0 if there was none.
  Sleep observe(Nanos now, Nanos behind, Nanos slack);
  // Final for times up to the last observation. What happened during a sleep collapses to its instant.
  Estimate to_absolute(Nanos continuous) const;

 private:
  // From `since` on the clocks are `behind` apart. The change came after `last_awake`.
  struct Stretch {
    Nanos last_awake;
    Nanos since;
    Nanos behind;
    Nanos slack;
  };
  std::vector<Stretch> stretches_;
  Nanos observed_{};
};

}  // namespace hvtrace
