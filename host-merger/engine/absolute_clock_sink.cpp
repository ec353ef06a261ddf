#include "engine/absolute_clock_sink.hpp"

#include "base/overloaded.hpp"

namespace hvtrace {
namespace {

// The id is the next, or one that is reused.
template <class Entry, class Id>
Entry& entry(std::vector<Entry>& by_id, Id id) {
  return raw(id) < by_id.size() ? by_id[raw(id)] : by_id.emplace_back();
}

}  // namespace

void AbsoluteClockSink::define(const Definition& definition) {
  Definition moved = definition;
  std::visit(Overloaded{
                 [&](TraceInfo& info) { info.start = sleeps_.to_absolute(info.start).time; },
                 [&](SourceInfo& info) { entry(max_errors_, info.id) = 0ns; },
                 [&](LaneInfo& info) { entry(lane_sources_, info.id) = info.source; },
                 [&](SchemaInfo& info) { shapes_.push_back(Shape::of(info.id, info.schema)); },
                 [&](SourceStatus& status) {
                   status.max_error = std::max(status.max_error, max_errors_[raw(status.source)]);
                 },
                 [](auto&) {},
             },
             moved);
  next_.define(moved);
}

std::span<const Event> AbsoluteClockSink::move(std::span<const Event> events) {
  const auto absolute = [&](Nanos time) { return sleeps_.to_absolute(time); };
  moved_.clear();
  for (Event event : events) {
    const Shape& shape = shapes_[raw(event.schema)];
    const auto around = [&](Nanos time) {
      return chain({time, time - event.error, time + event.error}, absolute);
    };
    const Estimate start = around(event.time);
    const Estimate end = shape.span ? around(event.time + event.duration()) : start;
    payload_.assign(event.payload, event.payload + event.payload_words);
    if (shape.span) payload_[0] = Value(end.time - start.time).slot;
    for (uint64_t mask = shape.time_mask; mask != 0; mask &= mask - 1) {
      Word& slot = payload_[static_cast<size_t>(std::countr_zero(mask))];
      if (slot != 0) slot = Value(absolute(as_nanos(Ticks{slot})).time).slot;
    }
    event.time = start.time;
    event.error = std::max(start.error(), end.error());
    event.payload = payload_.data();
    moved_.push(event);
    Nanos& max_error = max_errors_[raw(lane_sources_[raw(event.lane)])];
    max_error = std::max(max_error, event.error);
  }
  return moved_.events();
}

}  // namespace hvtrace
