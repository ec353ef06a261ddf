#include "engine/absolute_clock_sink.hpp"

namespace hvtrace {

void AbsoluteClockSink::write(const SharedBatch& batch) {
  max_errors_.resize(batch->catalog.sources().size());
  for (const Definition& definition : batch->definitions) {
    if (const auto* source = std::get_if<SourceInfo>(&definition)) max_errors_[raw(source->id)] = 0ns;
    if (const auto* added = std::get_if<SchemaInfo>(&definition))
      shapes_.push_back(Shape::of(added->id, added->schema));
  }
  out_.follow(*batch, [&](Definition& definition) {
    if (auto* trace = std::get_if<TraceInfo>(&definition))
      trace->start = sleeps_.to_absolute(trace->start).time;
    if (auto* vcpu = std::get_if<VcpuInfo>(&definition); vcpu != nullptr && vcpu->from != -kNever)
      vcpu->from = sleeps_.to_absolute(vcpu->from).time;
    if (auto* status = std::get_if<SourceStatus>(&definition))
      status->max_error = std::max(status->max_error, max_errors_[raw(status->source)]);
    return true;
  });
  out_.write_side(move(batch->side));
  out_.write(move(batch->events));
  const bool finite = std::chrono::abs(batch->horizon) < kNever;
  out_.reach(finite ? sleeps_.to_absolute(batch->horizon).time : batch->horizon);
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
    Nanos& max_error = max_errors_[raw(out_.catalog().lane(event.lane).source)];
    max_error = std::max(max_error, event.error);
  }
  return moved_.events();
}

}  // namespace hvtrace
