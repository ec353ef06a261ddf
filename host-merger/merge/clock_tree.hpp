// All clocks of a session, each mapped to its parent: device to guest to the host's continuous clock.
#pragma once

#include <memory>
#include <vector>

#include "clock/clock_map.hpp"

namespace hvtrace {

enum class ClockId : uint32_t {};
inline constexpr ClockId kHostClock{0};

class ClockTree {
 public:
  ClockTree() { nodes_.emplace_back(); }

  // `not_before` is on the parent's clock.
  ClockId add(const ClockSpec& spec, ClockId parent, Nanos not_before);
  // Frees a clock's map. Nothing converts through it afterwards.
  void retire(ClockId clock) { nodes_[raw(clock)].map.reset(); }

  // Null for the host's clock and for a retired one.
  ClockMap* map(ClockId clock) const { return nodes_[raw(clock)].map.get(); }
  ClockId parent(ClockId clock) const { return nodes_[raw(clock)].parent; }

  // Whether every map on the way has a sample.
  bool calibrated(ClockId clock) const;
  // Whether every map on the way has a sample beyond this reading, so that its conversion is final.
  bool covers(ClockId clock, Ticks reading) const;

  // These two need calibrated().
  Estimate to_host(ClockId clock, Ticks reading) const;
  // No reading from `reading` on will be given an earlier time than this.
  Nanos floor_of(ClockId clock, Ticks reading) const;

 private:
  struct Node {
    ClockId parent = kHostClock;
    std::unique_ptr<ClockMap> map;
  };
  std::vector<Node> nodes_;
};

}  // namespace hvtrace
