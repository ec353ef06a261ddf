// The processor's time stamp counter, tied to the machine's clock.
#pragma once

#include "base/machine_clock.hpp"

namespace hvtrace {

// The counter read between `before` and `after` when the continuous clock read `time`. Both are 0 where there
// is no such counter.
struct CycleReading {
  Ticks before{};
  Nanos time{};
  Ticks after{};

  static void members(auto& self, auto&& visit) { visit(self.before, self.time, self.after); }
};

inline Ticks read_cycles() {
#if defined(__x86_64__)
  __builtin_ia32_lfence();
  const Ticks cycles{__builtin_ia32_rdtsc()};
  __builtin_ia32_lfence();
  return cycles;
#else
  return {};
#endif
}

inline CycleReading read_clock_with_cycles() { return {read_cycles(), continuous_now(), read_cycles()}; }

}  // namespace hvtrace
