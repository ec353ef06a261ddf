// All clocks of a session, each mapped to its parent: device to guest to the host's continuous clock.
#pragma once

#include <map>
#include <memory>

#include "clock/clock_map.hpp"

namespace hvtrace {

enum class ClockId : uint32_t {};
inline constexpr ClockId kHostClock{0};

class ClockTree {
 public:
  struct Node {
    // Needs calibrated().
    Estimate to_host(Ticks reading) const;

    ClockMap map;
    ClockId parent_id;
    const Node* parent;  // Null for the host's clock.
  };

  // `not_before` is on the parent's clock. An id is never given twice.
  ClockId add(const ClockSpec& spec, ClockId parent, Nanos not_before);
  // Frees a clock, and any below it. Nothing converts through them afterwards.
  void retire(ClockId clock);

  // Null for the host's clock and for a retired one.
  ClockMap* map(ClockId clock) const;
  // These two are for the others.
  const Node& node(ClockId clock) const { return *nodes_.at(clock); }
  ClockId parent(ClockId clock) const { return node(clock).parent_id; }

  // Whether every map on the way has a sample.
  bool calibrated(ClockId clock) const;
  // Whether every map on the way has a sample beyond this reading, so that its conversion is final.
  bool covers(ClockId clock, Ticks reading) const;
  // No reading from `reading` on will be given an earlier time than this. Needs calibrated().
  Nanos floor_of(ClockId clock, Ticks reading) const;

 private:
  std::map<ClockId, std::unique_ptr<Node>> nodes_;
  ClockId newest_ = kHostClock;
};

}  // namespace hvtrace
