#include "file/long_spans.hpp"

#include <algorithm>

namespace hvtrace::hvt {
namespace {

constexpr size_t kMostLongSpanBytes = size_t{16} << 20;
// Where more than one record in this many is long, they are the block's bulk.
constexpr size_t kRecordsPerLongSpan = 16;

}  // namespace

bool is_linked_span(const Catalog& catalog, const Event& event) {
  return catalog.lane(event.lane).spec.kind == LaneKind::kQueue ||
         catalog.schema(event.schema).find(FieldType::kFlow).has_value();
}

void LongSpans::learn(const Catalog& catalog, const IndexEntry& block, std::span<const Event> events) {
  if (events.empty() || outlines_.contains(block.offset)) return;
  Outline& outline = outlines_[block.offset];
  const auto length_of = [&](const Event& event) {
    return catalog.schema(event.schema).kind == EventKind::kSpan ? event.duration() : 0ns;
  };
  // A span is long if it outlasts the time in which the middle half of the block's records start.
  const Nanos usual = events[events.size() * 3 / 4].time - events[events.size() / 4].time;
  const auto is_long = [&](const Event& event) { return length_of(event) > usual; };
  const auto count = static_cast<size_t>(std::count_if(events.begin(), events.end(), is_long));
  const bool keeps = count <= events.size() / kRecordsPerLongSpan && bytes_ < kMostLongSpanBytes;
  for (const Event& event : events) {
    if (keeps && is_long(event)) {
      outline.memory.push(event);
      continue;
    }
    const Nanos end = event.time + length_of(event);
    outline.first = std::min(outline.first, event.time);
    outline.last = std::max(outline.last, end);
    if (end > outline.last_linked)
      outline.last_linked = std::max(outline.last_linked, is_linked_span(catalog, event) ? end : event.time);
  }
  outline.spans = outline.memory.events();
  bytes_ += outline.spans.size_bytes() + outline.memory.words() * sizeof(Word);
}

std::optional<std::span<const Event>> LongSpans::enough_for(const IndexEntry& block,
                                                            const Window& window) const {
  const auto found = outlines_.find(block.offset);
  if (found == outlines_.end()) return std::nullopt;
  const Outline& outline = found->second;
  const Nanos last = window.linked_spans_only ? outline.last_linked : outline.last;
  return last >= window.from && outline.first <= window.to ? std::nullopt : std::optional(outline.spans);
}

}  // namespace hvtrace::hvt
