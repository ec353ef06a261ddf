// This machine's clocks.
#pragma once

#include <ctime>

#include "base/units.hpp"

namespace hvtrace {

inline Nanos read_clock(clockid_t clock) {
  timespec now{};
  ::clock_gettime(clock, &now);
  return std::chrono::seconds{now.tv_sec} + Nanos{now.tv_nsec};
}

// Runs on while the machine sleeps. Every other clock on the machine is mapped to this one.
inline Nanos continuous_now() { return read_clock(CLOCK_BOOTTIME); }

// Stops while the machine sleeps, which also suits time-outs.
inline Nanos absolute_now() { return read_clock(CLOCK_MONOTONIC); }

}  // namespace hvtrace
