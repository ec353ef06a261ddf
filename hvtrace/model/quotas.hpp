// Tells the waits that a CPU quota caused from those for a busy CPU. No tracepoint does: the thread leaves
// its CPU runnable in both cases. But the cgroup counts how often and how long it was throttled.
#pragma once

#include <span>
#include <string_view>

#include "record/catalog.hpp"

namespace hvtrace {

struct QuotaSample {
  // Of a record of Fact::kQuota.
  static QuotaSample of(const Event& event) {
    const auto time = [&](size_t field) { return std::clamp(Nanos{event.integer(field)}, 0ns, kNever); };
    return {event.time, time(1), time(2), time(3), event.payload[4]};
  }

  Nanos time{};
  Nanos quota{};
  Nanos period{};
  Nanos throttled{};  // Summed over CPUs.
  uint64_t throttled_periods = 0;
};

// From a thread's becoming runnable until it runs.
struct CpuWait {
  Nanos start{};
  Nanos end{};
  bool throttled = false;
};

// The scheduler leaves a CPU idle under a runnable thread only for a quota. A shorter wait may be a race.
inline constexpr Nanos kLeastThrottling = 1ms;

// Whether `cgroup` is `ancestor` or lies below it.
bool is_within(std::string_view cgroup, std::string_view ancestor);

// `waits` are those of one thread of the cgroup, in order. Each period that was throttled between the two
// samples explains one of them, and the longest are taken.
void mark_throttled(std::span<CpuWait> waits, const QuotaSample& before, const QuotaSample& after);

}  // namespace hvtrace
