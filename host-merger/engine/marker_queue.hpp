// Markers that wait for the horizon to reach them.
#pragma once

#include <initializer_list>
#include <map>

#include "record/event.hpp"
#include "record/markers.hpp"

namespace hvtrace {

class MarkerQueue {
 public:
  // A source can cause a marker with every record. So once this many wait, a lane's further markers of a kind
  // are joined into one, with the sum of their counts.
  static constexpr size_t kCrowd = 16'384;

  void add(Marker marker, LaneId lane, Nanos time, Nanos error, std::initializer_list<Value> values);
  // One from a file, as it is.
  void add(const Event& marker);

  // Removes those before `horizon` and returns them by time, then age.
  EventBuffer take_before(Nanos horizon);

 private:
  struct Entry {
    Event event;
    std::vector<Word> payload;
  };

  std::multimap<Nanos, Entry> waiting_;  // Equal times keep their order.
  std::map<std::pair<LaneId, SchemaId>, Entry*> joining_;
};

}  // namespace hvtrace
