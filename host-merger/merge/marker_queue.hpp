// Markers that wait for the horizon to reach them.
#pragma once

#include <initializer_list>

#include "record/event.hpp"
#include "record/markers.hpp"

namespace hvtrace {

class MarkerQueue {
 public:
  // Markers are a trace's first schemas, so a Marker is also its SchemaId.
  void add(Marker marker, LaneId lane, Nanos time, Nanos error, std::initializer_list<Value> values) {
    waiting_.push({time, error, nullptr, lane, SchemaId{raw(marker)}, kNoTid, 0, Route::kOrdered}, values);
  }
  void add(const Event& marker) { waiting_.push(marker); }

  // Removes those before `horizon` and returns them by time, then age. Valid until the next call.
  std::span<const Event> take_before(Nanos horizon) {
    std::swap(waiting_, taken_);
    waiting_.clear();
    due_.clear();
    for (const Event& event : taken_.events()) {
      if (event.time < horizon) {
        due_.push_back(event);
      } else {
        waiting_.push(event);
      }
    }
    sort_by_time(due_);
    return due_;
  }

 private:
  EventBuffer waiting_;
  EventBuffer taken_;
  std::vector<Event> due_;
};

}  // namespace hvtrace
