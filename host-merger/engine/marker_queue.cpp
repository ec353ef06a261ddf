#include "engine/marker_queue.hpp"

namespace hvtrace {
namespace {

void join(Marker marker, std::vector<Word>& payload, const Value* values) {
  const bool counts = marker == Marker::kLost || marker == Marker::kLate || marker == Marker::kRetrograde;
  if (counts) payload[0] += values[0].slot;
  if (marker == Marker::kLate) payload[1] = values[1].slot;
}

}  // namespace

void MarkerQueue::add(Marker marker, LaneId lane, Nanos time, Nanos error,
                      std::initializer_list<Value> values) {
  // Markers are a trace's first schemas.
  const SchemaId schema{raw(marker)};
  Entry** joint = waiting_.size() >= kCrowd ? &joining_[{lane, schema}] : nullptr;
  if (joint != nullptr && *joint != nullptr) return join(marker, (*joint)->payload, values.begin());
  Entry& entry =
      waiting_.emplace(time, Entry{{time, error, nullptr, lane, schema, kNoTid, 0, Route::kOrdered}})->second;
  append_payload(entry.payload, values);
  if (joint != nullptr) *joint = &entry;
}

void MarkerQueue::add(const Event& marker) {
  waiting_.emplace(marker.time, Entry{marker, {marker.payload, marker.payload + marker.payload_words}});
}

EventBuffer MarkerQueue::take_before(Nanos horizon) {
  std::erase_if(joining_, [&](const auto& joint) { return joint.second->event.time < horizon; });
  EventBuffer due;
  for (auto next = waiting_.begin(); next != waiting_.end() && next->first < horizon;
       next = waiting_.erase(next)) {
    auto& [event, payload] = next->second;
    event.payload = payload.data();
    event.payload_words = static_cast<uint16_t>(payload.size());
    due.push(event);
  }
  return due;
}

}  // namespace hvtrace
