#include "recorder/window_sink.hpp"

#include <algorithm>
#include <array>

#include "record/markers.hpp"

namespace hvtrace {

void WindowSink::hold(size_t bytes) {
  holding_ = true;
  most_bytes_ = bytes;
  from_ = -kNever;
  until_ = kNever;
}

void WindowSink::open(Nanos from) {
  from_ = std::max(from_, from);
  holding_ = false;
  thinned_ = thinned_bytes_ = whole_bytes_ = 0;
  for (; !held_.empty(); held_.pop_front()) pass(std::move(held_.front()));
  out_.flush();
}

bool WindowSink::is_outside(const Event& event) const {
  return event.time > until_ || (event.time < from_ && event.route != Route::kDeferred);
}

void WindowSink::trim(Piece& piece) const {
  const Batch& batch = *piece.batch;
  const bool ordered_fit =
      batch.events.empty() || (!is_outside(batch.events.front()) && !is_outside(batch.events.back()));
  if (ordered_fit &&
      std::ranges::none_of(batch.side, [this](const Event& event) { return is_outside(event); }))
    return;
  const auto choose = [&](std::span<const Event> events, EventBuffer& kept) {
    for (Event event : events) {
      const Schema& schema = batch.catalog.schema(event.schema);
      if (!is_outside(event)) {
        kept.push(event);
      } else if (!is_marker(schema)) {
        Cut& cut = piece.cuts[batch.catalog.lane(event.lane).source];
        ++cut.records;
        cut.late += event.route == Route::kLate ? 1 : 0;
        cut.deferred += event.route == Route::kDeferred ? 1 : 0;
      } else if (event.time > until_ || event.schema != SchemaId{raw(Marker::kStalled)}) {
        // A source that stalled while it enabled its events has kept nothing from the window.
        event.time = std::min(std::max(event.time, from_), until_);
        kept.push(event);
      }
    }
    return kept.events();
  };
  const auto kept = std::make_shared<std::array<EventBuffer, 2>>();
  Batch trimmed{batch.catalog,
                batch.definitions,
                choose(batch.side, kept->front()),
                choose(batch.events, kept->back()),
                batch.horizon,
                {kept}};
  for (const EventBuffer& buffer : *kept)
    trimmed.owned_bytes += buffer.size() * sizeof(Event) + buffer.words() * sizeof(Word);
  piece.batch = std::make_shared<const Batch>(std::move(trimmed));
}

bool WindowSink::amend(Definition& definition) const {
  if (auto* trace = std::get_if<TraceInfo>(&definition); trace != nullptr && from_ > trace->start) {
    trace->wall_clock_at_start += from_ - trace->start;
    trace->start = from_;
  }
  auto* status = std::get_if<SourceStatus>(&definition);
  const auto found = status == nullptr ? cuts_.end() : cuts_.find(status->source);
  if (found == cuts_.end()) return true;
  const Cut& cut = found->second;
  status->ledger.written -= cut.records;
  status->ledger.evicted += cut.records;
  status->ledger.late -= cut.late;
  status->ledger.deferred -= cut.deferred;
  return true;
}

// A batch's ledgers count only the records of earlier batches.
void WindowSink::pass(Piece piece) {
  trim(piece);
  const Batch& batch = *piece.batch;
  out_.follow(batch, [this](Definition& definition) { return amend(definition); });
  for (const auto& [source, cut] : piece.cuts) {
    Cut& sum = cuts_[source];
    sum = {sum.records + cut.records, sum.late + cut.late, sum.deferred + cut.deferred};
  }
  out_.write_side(batch.side);
  out_.forward(piece.batch, batch.events, std::min(batch.horizon, until_));
}

void WindowSink::write(const SharedBatch& batch) {
  if (!holding_) return pass({batch});
  held_.push_back({batch});
  whole_bytes_ += batch->bytes();
  while (whole_bytes_ > most_bytes_) {
    Piece& oldest = held_[thinned_++];
    whole_bytes_ -= oldest.batch->bytes();
    if (oldest.batch->has_records()) from_ = std::max(from_, oldest.batch->horizon + 1ns);
    trim(oldest);
    thinned_bytes_ += oldest.batch->bytes();
  }
}

void WindowSink::flush() {
  if (!holding_) out_.flush();
}

void WindowSink::finish() {
  if (holding_) open(from_);
  out_.finish();
}

}  // namespace hvtrace
