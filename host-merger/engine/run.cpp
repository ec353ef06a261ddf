#include "engine/run.hpp"

#include <algorithm>

#include "base/prefetch.hpp"
#include "engine/error_tally.hpp"

namespace hvtrace {
namespace {

// With its place in a list, and what the allocator adds to its three parts.
constexpr size_t kRunOverheadBytes = sizeof(Run) + 64;

constexpr size_t kWriteAheadBytes = 2048;

bool fits(const Shape& shape, const Word* payload, size_t words) {
  if (!shape.defined || words < shape.fields) return false;
  size_t needed = shape.fields;
  for (uint64_t mask = shape.tail_mask; mask != 0; mask &= mask - 1) {
    const Word length = payload[std::countr_zero(mask)];
    if (length > kMaxStringBytes) return false;
    needed += words_for(length);
  }
  return needed == words;
}

// The length and the deferred bit.
uint32_t top_of(Word header) { return static_cast<uint32_t>(header >> 48); }

// The whole check, for a record that its header alone does not vouch for. Notes its readings in the run.
bool admit(const Word* record, const Shape& shape, Run& run) {
  const RecordHeader header = RecordHeader::unpack(record[1]);
  const Word* const payload = record + kHeaderWords;
  Word last = record[0];
  if (!fits(shape, payload, header.words - kHeaderWords)) return false;
  if (shape.span && __builtin_add_overflow(record[0], payload[0], &last)) return false;
  run.newest = std::max(run.newest, Ticks{last});
  run.has_spans |= shape.span;
  run.simple &= !header.deferred && shape.time_mask == 0;
  return true;
}

// For a run whose first and last records need not be its oldest and newest.
void find_extremes(Run& run) {
  for (const Event& event : run.events) {
    run.newest = std::max(run.newest, as_ticks(event.time));
    if (event.route == Route::kOrdered) run.oldest = std::min(run.oldest, as_ticks(event.time));
  }
}

}  // namespace

Shape Shape::of(SchemaId id, const Schema& schema) {
  Shape shape{.id = id,
              .fields = static_cast<uint32_t>(schema.fields.size()),
              .tail_mask = schema.tail_mask(),
              .span = schema.kind == EventKind::kSpan,
              .defined = true};
  for (size_t i = 0; i < schema.fields.size(); ++i) {
    if (schema.fields[i].type == FieldType::kTime) shape.time_mask |= uint64_t{1} << i;
  }
  if (!shape.span && shape.tail_mask == 0 && shape.time_mask == 0)
    shape.plain_top = top_of(RecordHeader{.words = kHeaderWords + shape.fields}.pack());
  return shape;
}

Run check_chunk(Chunk chunk, LaneId lane, std::span<const Shape> shapes, Nanos error) {
  Run run{.words = std::move(chunk.words), .lost = chunk.lost, .error = error};
  run.events.resize(std::min<uint64_t>(chunk.count, run.words.size() / kHeaderWords));
  const Nanos bound = ErrorTally::rounded(error);
  Event* event = run.events.data();
  const Word* record = run.words.data();
  const Word* const end = record + run.words.size();
  Word previous = 0;
  for (size_t left = run.events.size(); left > 0 && static_cast<size_t>(end - record) >= kHeaderWords;
       --left) {
    const Word* const start = record;
    const Word packed = record[1];
    const RecordHeader header = RecordHeader::unpack(packed);
    if (header.words < kHeaderWords || header.words > static_cast<size_t>(end - record)) break;
    record += header.words;
    if (raw(header.schema) >= shapes.size()) continue;
    const Shape& shape = shapes[raw(header.schema)];
    if (top_of(packed) != shape.plain_top) [[unlikely]] {
      if (!admit(start, shape, run)) continue;
    }
    const Word ticks = start[0];
    if (ticks < std::exchange(previous, ticks)) [[unlikely]]
      run.simple = false;
    // The array is new, and so not in the cache.
    prefetch_for_writing(event, kWriteAheadBytes);
    // One by one: GCC builds a whole Event on the stack, and stalls on reading it back.
    event->time = as_nanos(Ticks{ticks});
    event->error = bound;
    event->payload = start + kHeaderWords;
    event->lane = lane;
    event->schema = shape.id;
    event->tid = header.tid;
    event->payload_words = static_cast<uint16_t>(header.words - kHeaderWords);
    event->route = header.deferred ? Route::kDeferred : Route::kOrdered;
    ++event;
  }
  run.events.resize(static_cast<size_t>(event - run.events.data()));
  if (run.simple && !run.events.empty()) {
    run.oldest = as_ticks(run.events.front().time);
    run.newest = std::max(run.newest, Ticks{previous});
  } else {
    find_extremes(run);
  }
  run.bytes = kRunOverheadBytes + run.words.capacity() * sizeof(Word) + run.events.capacity() * sizeof(Event);
  return run;
}

void Run::defer() {
  for (Event& event : events) event.route = Route::kDeferred;
  simple = false;
}

}  // namespace hvtrace
