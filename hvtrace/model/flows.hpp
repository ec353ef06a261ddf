// The trackers of flows: the links between records that have the same value in a flow field.
#pragma once

#include <deque>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <variant>

#include "model/event_roles.hpp"
#include "model/slices.hpp"

namespace hvtrace {

// Remembers when each flow started. No record says that a flow has ended, so it keeps two generations of them
// and drops the older when the newer is full.
class FlowTracker {
 public:
  // Notes a record of the flow, and returns whether the flow starts with it.
  bool note(uint64_t flow, Nanos time);
  std::optional<Nanos> start_of(uint64_t flow) const;

 private:
  std::unordered_map<uint64_t, Nanos> newer_;
  std::unordered_map<uint64_t, Nanos> older_;
};

// Finds the device commands that one slice led to, through any threads and machines. The flows of the slice's
// own thread are linked to it. Another thread works for the slice during a slice or span that has a linked
// flow, and the flows that it touches meanwhile become linked too.
class RequestTracker {
 public:
  // The slice begins at `start` on the given thread. `flow` is that of its begin, or 0.
  RequestTracker(const Catalog& catalog, MachineId machine, Tid tid, Nanos start, uint64_t flow);

  // Takes the whole stream, in order. Returns whether the event is a device command that the slice led to.
  bool update(const Event& event, const EventRole& role);

 private:
  bool helps(const Event& event, const EventRole& role, uint64_t thread, bool linked);

  const Catalog& catalog_;
  uint64_t thread_;  // As thread_key() gives it.
  Nanos start_;
  uint64_t own_flow_;
  std::unordered_set<uint64_t> linked_;
  std::deque<uint64_t> earlier_;                 // The latest flows from before the slice.
  std::unordered_map<uint64_t, Nanos> helpers_;  // By thread: when its last linked span ends.
  SliceTracker<std::monostate> helping_;         // The slices that helpers began for it.
};

}  // namespace hvtrace
