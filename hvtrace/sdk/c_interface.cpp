// <hvtrace/source.h>, except for the process source. No exception leaves these functions.
#include <hvtrace/source.h>

#include "base/machine_clock.hpp"
#include "sdk/process.hpp"
#include "sdk/source.hpp"

using namespace hvtrace;

namespace {

static_assert(HVT_KIND_COUNTER == raw(EventKind::kCounter) && HVT_TYPE_TIME == raw(FieldType::kTime));

// A caller built against another release has a shorter or a longer struct.
template <class Desc>
Desc widened(const Desc* given) {
  Desc desc{};
  if (given != nullptr) std::memcpy(&desc, given, std::min(given->size, sizeof desc));
  return desc;
}

template <class Action>
auto or_null(Action action) noexcept -> decltype(action()) {
  try {
    return action();
  } catch (const std::exception&) {
    return decltype(action())();
  }
}

bool usable(const hvt_source* source) { return source != nullptr && !source->abandoned(); }

ClockSpec clock_of(const hvt_source_desc& desc) {
  // CLOCK_MONOTONIC has exactly the rate of CLOCK_BOOTTIME.
  if (desc.clock == HVT_CLOCK_MACHINE_ABSOLUTE) return {.continuous = false, .max_drift_ppm = 0};
  ClockSpec spec;
  if (desc.clock == HVT_CLOCK_MACHINE_CONTINUOUS) return spec;
  spec.owner = ClockOwner::kSource;
  spec.continuous = desc.clock == HVT_CLOCK_OWN_CONTINUOUS;
  if (desc.rate_ticks != 0) spec.rate.ticks = desc.rate_ticks;
  if (desc.rate_seconds != 0) spec.rate.seconds = desc.rate_seconds;
  if (desc.clock_bits != 0) spec.bits = desc.clock_bits;
  if (desc.max_drift_ppm != 0) spec.max_drift_ppm = desc.max_drift_ppm;
  return spec;
}

void write(hvt_lane* lane, const hvt_event* event, uint64_t start, uint64_t end, const hvt_value* values,
           unsigned flags) {
  if (hvt_event_enabled(event) == 0) return;
  hvt_source& source = *event->source;
  if (lane == nullptr || lane->source != &source) return source.registry.count_lost();
  std::array<hvt_value, kMaxFields> extended;
  if (event->time_mask != 0) {
    std::copy_n(values, event->layout.fields, extended.begin());
    for (uint64_t mask = event->time_mask; mask != 0; mask &= mask - 1) {
      uint64_t& time = extended[static_cast<size_t>(std::countr_zero(mask))].word;
      if (time != 0) time = raw(source.clock.extend(time));
    }
    values = extended.data();
  }
  const Ticks ticks = source.clock.extend(start);
  const bool span = event->schema.kind == EventKind::kSpan;
  // A span that ends before it starts overflows here, and the merger rejects it.
  const Word duration = span && end != start ? raw(source.clock.extend(end)) - raw(ticks) : 0;
  const sdk::Raised writing(lane->writing);
  if (!source.registry.bind(*lane, event->epoch.load(std::memory_order_acquire))) return;
  lane->writer.write(ticks, {.deferred = (flags & HVT_DEFERRED) != 0}, event->layout, values,
                     span ? &duration : nullptr);
}

}  // namespace

hvt_source* hvt_source_register(const hvt_source_desc* given) {
  return or_null([&]() -> hvt_source* {
    const hvt_source_desc desc = widened(given);
    if (desc.name == nullptr || desc.clock > HVT_CLOCK_OWN_ABSOLUTE || !clock_of(desc).valid())
      return nullptr;
    sdk::watch_for_fork();
    auto source = std::make_unique<hvt_source>(desc, clock_of(desc), SourceRole::kDevice);
    source->start();
    return source.release();
  });
}

void hvt_source_unregister(hvt_source* source) {
  if (source != nullptr && source->close()) delete source;
}

void hvt_source_close(hvt_source* source) {
  if (source != nullptr) source->close();
}

int hvt_source_enabled(const hvt_source* source) { return source != nullptr && source->recording() ? 1 : 0; }

int64_t hvt_now() { return continuous_now().count(); }

void hvt_source_clock_sample(hvt_source* source, int64_t before, uint64_t ticks, int64_t after) {
  const auto side = [](int64_t time, Nanos unknown) {
    return time == HVT_UNKNOWN_TIME ? unknown : std::clamp(Nanos{time}, -kNever, kNever);
  };
  if (!usable(source) || (before == HVT_UNKNOWN_TIME && after == HVT_UNKNOWN_TIME)) return;
  or_null([&] { source->clock.add_sample({side(before, -kNever), Ticks{ticks}, side(after, kNever)}); });
}

void hvt_source_watermark(hvt_source* source, uint64_t ticks) {
  if (usable(source)) source->hold_watermark(source->clock.extend(ticks), true);
}

void hvt_source_watermark_at(hvt_source* source, int64_t time) {
  if (usable(source)) source->hold_watermark(as_ticks(std::max(0ns, Nanos{time})), false);
}

void hvt_source_reset(hvt_source* source) {
  if (usable(source)) source->clock.restart();
}

const hvt_event* hvt_event_define(hvt_source* source, const hvt_event_desc* given) {
  return or_null([&]() -> const hvt_event* {
    const hvt_event_desc desc = widened(given);
    if (!usable(source) || desc.category == nullptr || desc.name == nullptr || desc.kind > HVT_KIND_COUNTER ||
        desc.field_count >= kMaxFields || (desc.field_count > 0 && desc.fields == nullptr)) {
      return nullptr;
    }
    Schema schema{desc.category, desc.name, static_cast<EventKind>(desc.kind)};
    if (desc.kind == HVT_KIND_SPAN) schema.fields.push_back({"dur", FieldType::kDuration});
    for (const hvt_field& field : std::span(desc.fields, desc.field_count)) {
      if (field.name == nullptr || field.type > HVT_TYPE_TIME) return nullptr;
      schema.fields.push_back({field.name, static_cast<FieldType>(field.type)});
    }
    return source->registry.define(std::move(schema));
  });
}

int hvt_event_enabled(const hvt_event* event) {
  return event != nullptr && event->epoch.load(std::memory_order_acquire) != sdk::kDisabled ? 1 : 0;
}

hvt_lane* hvt_lane_open(hvt_source* source, const char* name) {
  return or_null(
      [&] { return usable(source) && name != nullptr ? source->registry.open_queue(name) : nullptr; });
}

void hvt_write(hvt_lane* lane, const hvt_event* event, uint64_t ticks, const hvt_value* values,
               unsigned flags) {
  write(lane, event, ticks, ticks, values, flags);
}

void hvt_write_span(hvt_lane* lane, const hvt_event* event, uint64_t start, uint64_t end,
                    const hvt_value* values, unsigned flags) {
  write(lane, event, start, end, values, flags);
}

void hvt_lane_lost(hvt_lane* lane, uint64_t count) {
  if (lane != nullptr && lane->source->recording()) lane->source->registry.count_lost(count, lane);
}

void hvt_lane_expect(hvt_lane* lane, int64_t count) {
  if (lane != nullptr && lane->source->recording()) lane->source->registry.expect(*lane, count);
}
