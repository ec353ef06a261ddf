#include "engine/clock_tree.hpp"

namespace hvtrace {
namespace {

Nanos host_time(Ticks reading) { return as_nanos(std::min(reading, as_ticks(kNever))); }
Ticks parent_reading(Nanos time) { return as_ticks(std::max(time, 0ns)); }

}  // namespace

Estimate ClockTree::Node::to_host(Ticks reading) const {
  const Estimate on_parent = map.convert(reading);
  if (parent == nullptr) return on_parent;
  return chain(on_parent, [&](Nanos time) { return parent->to_host(parent_reading(time)); });
}

ClockId ClockTree::add(const ClockSpec& spec, ClockId parent, Nanos not_before) {
  newest_ = ClockId{raw(newest_) + 1};
  const Node* above = parent == kHostClock ? nullptr : &node(parent);
  nodes_[newest_] = std::make_unique<Node>(Node{ClockMap(spec, not_before), parent, above});
  return newest_;
}

void ClockTree::retire(ClockId clock) {
  nodes_.erase(clock);
  // A clock comes after its parent.
  for (auto next = nodes_.upper_bound(clock); next != nodes_.end();) {
    const ClockId above = next->second->parent_id;
    next = above == kHostClock || nodes_.contains(above) ? std::next(next) : nodes_.erase(next);
  }
}

ClockMap* ClockTree::map(ClockId clock) const {
  const auto found = nodes_.find(clock);
  return found == nodes_.end() ? nullptr : &found->second->map;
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

Nanos ClockTree::floor_of(ClockId clock, Ticks reading) const {
  if (clock == kHostClock) return host_time(reading);
  const ClockMap& own = *map(clock);
  // The frontier itself may yet turn out to lie before a break, whose guesses start from the last knot.
  return floor_of(parent(clock), parent_reading(own.convert(std::min(reading, own.frontier())).time));
}

}  // namespace hvtrace
