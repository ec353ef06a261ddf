// A record of the merged stream.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "record/record.hpp"
#include "record/schema.hpp"

namespace hvtrace {

// How a record reached the trace. All but kOrdered are the side path.
enum class Route : uint8_t { kOrdered, kLate, kDeferred, kLast = kDeferred };

// The payload has been checked against the schema, and belongs to whoever hands the event over.
struct Event {
  Nanos time;
  Nanos error;  // The true time is within this of `time`.
  const Word* payload;
  LaneId lane;
  SchemaId schema;
  Tid tid;
  uint16_t payload_words;
  Route route;

  int64_t integer(size_t field) const { return static_cast<int64_t>(payload[field]); }
  double real(size_t field) const { return std::bit_cast<double>(payload[field]); }
  // For spans only.
  Nanos duration() const { return Nanos{integer(0)}; }

  std::string_view text(const Schema& shape, size_t field) const {
    const Word* tail = payload + shape.fields.size();
    for (size_t i = 0; i < field; ++i) {
      if (has_tail(shape.fields[i].type)) tail += words_for(payload[i]);
    }
    return {reinterpret_cast<const char*>(tail), payload[field]};
  }
};
static_assert(sizeof(Event) == 40);

// Equal times keep their order.
inline void sort_by_time(std::span<Event> events) {
  std::stable_sort(events.begin(), events.end(),
                   [](const Event& a, const Event& b) { return a.time < b.time; });
}

// Events with their own copy of the payloads. Clearing keeps the memory.
class EventBuffer {
 public:
  void push(const Event& event) {
    events_.push_back(event);
    words_.insert(words_.end(), event.payload, event.payload + event.payload_words);
  }
  // `event` gives all but the payload.
  void push(Event event, std::span<const Value> values) {
    const size_t start = words_.size();
    append_payload(words_, values);
    event.payload_words = static_cast<uint16_t>(words_.size() - start);
    events_.push_back(event);
  }
  void pop() {
    words_.resize(words_.size() - events_.back().payload_words);
    events_.pop_back();
  }
  void clear() {
    events_.clear();
    words_.clear();
  }
  bool empty() const { return events_.empty(); }
  size_t size() const { return events_.size(); }
  size_t words() const { return words_.size(); }

  // In the order pushed. Valid until the next change.
  std::span<const Event> events() {
    const Word* payload = words_.data();
    for (Event& event : events_) {
      event.payload = payload;
      payload += event.payload_words;
    }
    return events_;
  }

 private:
  std::vector<Event> events_;
  std::vector<Word> words_;
};

}  // namespace hvtrace
