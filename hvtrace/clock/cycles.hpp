// The processor's own counter, as the clock of a process's threads.
#pragma once

#include <string_view>

#include "base/units.hpp"

namespace hvtrace {

// The counter is trusted only while the kernel keeps its own time with it, under this name.
#if defined(__x86_64__)
inline constexpr std::string_view kCycleClockSource = "tsc";
#elif defined(__aarch64__)
inline constexpr std::string_view kCycleClockSource = "arch_sys_counter";
#else
inline constexpr std::string_view kCycleClockSource;
#endif
inline constexpr bool kHasCycleCounter = !kCycleClockSource.empty();

// Keeps the counter's reading from passing the instructions on either side.
inline void order_cycles() {
#if defined(__x86_64__)
  __builtin_ia32_lfence();
#elif defined(__aarch64__)
  asm volatile("isb" ::: "memory");
#endif
}

inline Ticks cycles_now() {
  uint64_t cycles = 0;
#if defined(__x86_64__)
  cycles = __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
  // Without the barrier, two readings of one thread can swap.
  asm volatile("isb; mrs %0, cntvct_el0" : "=r"(cycles));
#endif
  return Ticks{cycles};
}

}  // namespace hvtrace
