#include "storage/excerpt.hpp"

#include "clock/wall_offset.hpp"
#include "record/markers.hpp"

namespace hvtrace {
namespace {

// A recording can last for weeks, so the bound from its start is out of date. Its dates still follow from the
// wall clock of that time, which may have been set since.
Nanos present_wall_clock_error(const TraceInfo& trace) {
  const Nanos error = wall_clock_error();
  if (error == kNever) return kNever;
  const Nanos now = trace.absolute_clock ? absolute_now() : continuous_now();
  const Nanos moved = read_clock(CLOCK_REALTIME) - (trace.wall_clock_at_start + now - trace.start);
  return error + abs(moved) + abs(now - trace.start) / 1'000'000 * kDefaultMaxDriftPpm;
}

}  // namespace

void Excerpt::begin(const Catalog& catalog, Nanos start) {
  TraceInfo trace = catalog.trace();
  if (trace.wall_clock_at_start != 0ns) trace.wall_clock_at_start += start - trace.start;
  trace.start = start;
  trace.wall_clock_error = present_wall_clock_error(trace);
  trim_.begin(catalog, trace);
  Batch earlier;
  earlier.catalog = catalog;
  out_.follow(earlier, {});
  adopt(catalog);
}

void Excerpt::adopt(const Catalog& catalog) {
  catalog_ = catalog;
  kept_.resize(catalog.sources().size());
  sent_.resize(catalog.sources().size());
  while (markers_.size() < catalog.schemas().size())
    markers_.push_back(is_marker(catalog.schemas()[markers_.size()]));
}

void Excerpt::define(const Batch& batch) {
  adopt(batch.catalog);
  out_.follow(batch,
              [](Definition& definition) { return !std::holds_alternative<SourceStatus>(definition); });
  out_.send();
}

void Excerpt::write(const SharedBatch& batch) {
  define(*batch);
  add_side(batch->side);
  out_.forward(batch, count(batch->events), batch->horizon);
}

std::span<const Event> Excerpt::count(std::span<const Event> events) {
  for (const Event& event : events)
    kept_[raw(catalog_.lane(event.lane).source)] += markers_[raw(event.schema)] ? 0U : 1U;
  return events;
}

void Excerpt::send_ledgers() {
  for (const SourceInfo& source : catalog_.sources()) {
    SourceStatus status = catalog_.status(source.id);
    Ledger& ledger = status.ledger;
    // The status is as of the last round, and records may have come since.
    const uint64_t written = std::max(ledger.written, kept_[raw(source.id)]);
    ledger.produced += written - ledger.written - ledger.in_flight();
    ledger.written = kept_[raw(source.id)];
    ledger.*rest_ += written - ledger.written;
    if (std::exchange(sent_[raw(source.id)], status) != status) out_.define(status);
  }
}

void Excerpt::flush() {
  send_ledgers();
  out_.flush();
}

void Excerpt::finish() {
  send_ledgers();
  out_.finish();
}

}  // namespace hvtrace
