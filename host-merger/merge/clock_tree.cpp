#include "merge/clock_tree.hpp"

namespace hvtrace {
namespace {

Nanos host_time(Ticks reading) { return as_nanos(std::min(reading, as_ticks(kNever))); }
Ticks parent_reading(Nanos time) { return as_ticks(std::max(time, 0ns)); }

}  // namespace

ClockId ClockTree::add(const ClockSpec& spec, ClockId parent, Nanos not_before) {
  nodes_.push_back({parent, std::make_unique<ClockMap>(spec, not_before)});
  return ClockId{static_cast<uint32_t>(nodes_.size() - 1)};
}

bool ClockTree::calibrated(ClockId clock) const {
  return clock == kHostClock ||
         (map(clock) != nullptr && map(clock)->calibrated() && calibrated(parent(clock)));
}

bool ClockTree::covers(ClockId clock, Ticks reading) const {
  if (clock == kHostClock) return true;
  return map(clock) != nullptr && map(clock)->covers(reading) &&
         covers(parent(clock), parent_reading(map(clock)->convert(reading).latest));
}

Estimate ClockTree::to_host(ClockId clock, Ticks reading) const {
  if (clock == kHostClock) return Estimate::exactly(host_time(reading));
  const Estimate on_parent = map(clock)->convert(reading);
  if (parent(clock) == kHostClock) return on_parent;
  return chain(on_parent, [&](Nanos time) { return to_host(parent(clock), parent_reading(time)); });
}

Nanos ClockTree::floor_of(ClockId clock, Ticks reading) const {
  if (clock == kHostClock) return host_time(reading);
  const ClockMap& own = *map(clock);
  // The frontier itself may yet turn out to lie before a break, whose guesses start from the last knot.
  return floor_of(parent(clock), parent_reading(own.convert(std::min(reading, own.frontier())).time));
}

}  // namespace hvtrace
