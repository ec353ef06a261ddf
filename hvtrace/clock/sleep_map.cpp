#include "clock/sleep_map.hpp"

namespace hvtrace {

SleepMap::Sleep SleepMap::observe(Nanos now, Nanos behind, Nanos slack) {
  Sleep sleep{now, 0ns};
  if (stretches_.empty()) {
    stretches_.push_back({-kNever, -kNever, behind, slack});
  } else if (const Stretch& last = stretches_.back(); behind - last.behind > slack + last.slack) {
    sleep.length = std::min(behind - last.behind, now - observed_);
    sleep.start = observed_ + (now - observed_ - sleep.length) / 2;
    stretches_.push_back({observed_, now, last.behind + sleep.length, slack});
  }
  observed_ = now;
  return sleep;
}

Estimate SleepMap::to_absolute(Nanos continuous) const {
  auto stretch = stretches_.end() - 1;
  while (stretch != stretches_.begin() && continuous <= stretch->last_awake) --stretch;
  const Nanos if_after = continuous - stretch->behind;
  if (stretch == stretches_.begin() || continuous >= stretch->since) {
    return {if_after, if_after - stretch->slack, if_after + stretch->slack};
  }
  const Stretch& before = *(stretch - 1);
  const Nanos if_before = continuous - before.behind;
  const Nanos first = stretch->last_awake - before.behind;
  const Nanos last = stretch->since - stretch->behind;
  return {std::clamp(first + (last - first) / 2, if_after, if_before),
          std::max(if_after, first) - std::max(before.slack, stretch->slack),
          std::min(if_before, last) + std::max(before.slack, stretch->slack)};
}

}  // namespace hvtrace
