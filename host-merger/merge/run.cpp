#include "merge/run.hpp"

#include <algorithm>

namespace hvtrace {
namespace {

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

}  // namespace

Shape Shape::of(SchemaId id, const Schema& schema) {
  Shape shape{id,
              static_cast<uint32_t>(schema.fields.size()),
              schema.tail_mask(),
              0,
              schema.kind == EventKind::kSpan,
              true};
  for (size_t i = 0; i < schema.fields.size(); ++i) {
    if (schema.fields[i].type == FieldType::kTime) shape.time_mask |= uint64_t{1} << i;
  }
  return shape;
}

Run check_chunk(Chunk chunk, LaneId lane, std::span<const Shape> shapes, std::vector<Event> events) {
  Run run{.words = std::move(chunk.words), .events = std::move(events), .lost = chunk.lost};
  const uint64_t most = std::min<uint64_t>(chunk.count, run.words.size() / kHeaderWords);
  run.events.clear();
  run.events.reserve(most);
  const Word* record = run.words.data();
  const Word* const end = record + run.words.size();
  Word oldest = UINT64_MAX;
  Word newest = 0;
  for (uint64_t left = most; left > 0 && static_cast<size_t>(end - record) >= kHeaderWords; --left) {
    const RecordHeader header = RecordHeader::unpack(record[1]);
    if (header.words < kHeaderWords || header.words > static_cast<size_t>(end - record)) break;
    const Word ticks = record[0];
    const Word* payload = record + kHeaderWords;
    const size_t payload_words = header.words - kHeaderWords;
    record += header.words;
    if (raw(header.schema) >= shapes.size()) continue;
    const Shape& shape = shapes[raw(header.schema)];
    Word last = ticks;
    if (!fits(shape, payload, payload_words) ||
        (shape.span && __builtin_add_overflow(ticks, payload[0], &last))) {
      continue;
    }
    newest = std::max(newest, last);
    if (!header.deferred) oldest = std::min(oldest, ticks);
    run.events.push_back({0ns, 0ns, payload, lane, shape.id, header.tid, static_cast<uint16_t>(payload_words),
                          header.deferred ? Route::kDeferred : Route::kOrdered});
  }
  run.oldest = Ticks{oldest};
  run.newest = Ticks{newest};
  run.bytes = sizeof(Run) + run.words.capacity() * sizeof(Word) + run.events.capacity() * sizeof(Event);
  return run;
}

}  // namespace hvtrace
