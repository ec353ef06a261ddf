// A chunk on its way through the merger.
#pragma once

#include <vector>

#include "base/uninitialized.hpp"
#include "record/event.hpp"

namespace hvtrace {

// What checking and converting a record needs to know of its schema.
struct Shape {
  SchemaId id{};
  uint32_t fields = 0;
  uint64_t tail_mask = 0;
  uint64_t time_mask = 0;  // Fields of type kTime.
  bool span = false;
  bool defined = false;
  // If its records are all alike and hold no readings: the top bits of their headers, which are then all to
  // check.
  uint32_t plain_top = 0;

  static Shape of(SchemaId id, const Schema& schema);
};

// The events point into `words`. Until the clocks allow better, each has its reading as its time.
struct Run {
  ChunkWords words;
  UninitializedVector<Event> events;
  Ticks oldest{UINT64_MAX};  // Of the records bound for the ordered stream.
  Ticks newest{};            // Of all readings in it, the ends of spans included.
  // Whether all are bound for the ordered stream, in order, with no reading in a field.
  bool simple = true;
  bool has_spans = false;
  uint64_t lost = 0;
  Nanos arrival{};
  Nanos error{};     // Of its readings, before any clock map.
  size_t bytes = 0;  // Its share of the memory budget.

  // Sends all its records to the side path.
  void defer();
  // The record that an event's payload is part of.
  Word* record_of(const Event& event) { return words.data() + (event.payload - words.data()) - kHeaderWords; }
};

// The one place where a source's records are checked. It takes at most `chunk.count` of them, skips those
// that do not fit their schema, and stops at a length that cannot be right.
Run check_chunk(Chunk chunk, LaneId lane, std::span<const Shape> shapes, Nanos error);

}  // namespace hvtrace
