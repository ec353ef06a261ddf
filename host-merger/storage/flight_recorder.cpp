#include "storage/flight_recorder.hpp"

#include "base/error.hpp"
#include "record/markers.hpp"
#include "storage/excerpt.hpp"

namespace hvtrace {
namespace {

// At about 6 bytes a record, a block is a twentieth of the ring, and so is what an eviction gives up.
constexpr uint64_t kBytesPerBlockRecord = 128;
constexpr uint64_t kMinBlockRecords = 256;

}  // namespace

void Snapshot::play(Sink& sink) const {
  Excerpt excerpt(&Ledger::evicted, sink);
  excerpt.begin(catalog_, complete_from_);
  std::string content;
  hvt::DecodedBlock decoded;
  const auto events_of = [&](const Packed& packed) -> std::span<const Event> {
    if (packed.header.records == 0) return {};
    if (!hvt::unpack(packed.header, packed.bytes, content) ||
        !hvt::decode_columns(packed.header, content, catalog_, decoded)) {
      throw Error("the ring's memory is damaged");
    }
    return decoded.events;
  };
  if (!ordered_.empty()) excerpt.add(events_of(ordered_.front()->context));
  for (const auto& block : ordered_) excerpt.add(events_of(block->events));
  for (const auto& block : side_) {
    for (const Event& event : events_of(block->events)) {
      const bool span = catalog_.schema(event.schema).kind == EventKind::kSpan;
      const bool nothing_evicted = complete_from_ == catalog_.trace().start;
      if (nothing_evicted || event.time + (span ? event.duration() : 0ns) >= complete_from_)
        excerpt.add_side({&event, 1});
    }
  }
  excerpt.finish();
}

FlightRecorder::FlightRecorder(uint64_t bytes)
    : limit_(bytes),
      block_records_(
          std::clamp<uint64_t>(bytes / kBytesPerBlockRecord, kMinBlockRecords, hvt::kMaxBlockRecords)) {}

void FlightRecorder::write(const SharedBatch& batch) {
  kept_.catalog_ = batch->catalog;
  for (const Definition& definition : batch->definitions) {
    if (const auto* trace = std::get_if<TraceInfo>(&definition)) kept_.complete_from_ = trace->start;
  }
  add_side(batch->side);
  add(batch->events);
}

Snapshot::Packed FlightRecorder::pack(hvt::ColumnEncoder& encoder) {
  Snapshot::Packed packed{encoder.header(), {}};
  packed.bytes = packer_.pack(packed.header, encoder.parts());
  encoder.clear();
  return packed;
}

Snapshot::Packed FlightRecorder::pack_context() {
  open_.forget_ended_programs();
  const std::span<const Event> open = open_.events();
  std::vector<Event> context(open.begin(), open.end());
  for (auto& [source, marker] : stalled_) context.push_back(marker.events().front());
  sort_by_time(context);
  other_.add(context);
  return pack(other_);
}

void FlightRecorder::note_stalls(std::span<const Event> events) {
  for (const Event& event : events) {
    // A session's first schemas are its markers.
    const bool stalls = event.schema == SchemaId{raw(Marker::kStalled)};
    if (!stalls && stalled_.empty()) continue;
    const SourceId source = kept_.catalog_.lane(event.lane).source;
    stalled_.erase(source);
    if (stalls) stalled_[source].push(event);
  }
}

void FlightRecorder::keep(Snapshot::Blocks& blocks, Snapshot::Block block) {
  bytes_ += sizeof block + block.events.bytes.size() + block.context.bytes.size();
  blocks.push_back(std::make_shared<const Snapshot::Block>(std::move(block)));
  evict();
}

// The oldest in time goes first, from whichever path. The newest ordered block always stays.
void FlightRecorder::evict() {
  Snapshot::Blocks& ordered = kept_.ordered_;
  Snapshot::Blocks& side = kept_.side_;
  while (bytes_ > limit_ && (ordered.size() > 1 || !side.empty())) {
    const bool from_side = !side.empty() && (ordered.size() < 2 || side.front()->events.header.last <
                                                                       ordered[1]->events.header.first);
    Snapshot::Blocks& blocks = from_side ? side : ordered;
    const Snapshot::Block& oldest = *blocks.front();
    kept_.complete_from_ = std::max(kept_.complete_from_, Nanos{from_side ? oldest.events.header.last + 1
                                                                          : ordered[1]->events.header.first});
    bytes_ -= sizeof oldest + oldest.events.bytes.size() + oldest.context.bytes.size();
    blocks.pop_front();
  }
}

void FlightRecorder::end_ordered_block() {
  if (ordered_.empty()) return;
  Snapshot::Block block{pack(ordered_), std::exchange(context_, pack_context())};
  keep(kept_.ordered_, std::move(block));
}

void FlightRecorder::end_side_block() {
  const std::span<const Event> arrived = side_.events();
  std::vector<Event> sorted(arrived.begin(), arrived.end());
  sort_by_time(sorted);
  for (std::span<const Event> left = sorted; !left.empty();) {
    left = left.subspan(other_.add(left));
    keep(kept_.side_, {pack(other_), {}});
  }
  side_.clear();
}

void FlightRecorder::add(std::span<const Event> events) {
  while (!events.empty()) {
    const auto taken = events.first(
        ordered_.add(events.first(std::min(events.size(), block_records_ - ordered_.header().records))));
    open_.update(taken);
    note_stalls(taken);
    events = events.subspan(taken.size());
    if (ordered_.full() || ordered_.header().records == block_records_) end_ordered_block();
  }
}

void FlightRecorder::add_side(std::span<const Event> events) {
  for (const Event& event : events) {
    side_.push(event);
    if (side_.size() >= block_records_ || side_.words() >= hvt::kFullBlockWords) end_side_block();
  }
}

void FlightRecorder::clear() {
  end_ordered_block();
  end_side_block();
  for (const Snapshot::Blocks* blocks : {&kept_.ordered_, &kept_.side_}) {
    for (const auto& block : *blocks)
      kept_.complete_from_ = std::max(kept_.complete_from_, Nanos{block->events.header.last + 1});
  }
  kept_.ordered_.clear();
  kept_.side_.clear();
  bytes_ = 0;
}

Snapshot FlightRecorder::snapshot() {
  end_ordered_block();
  end_side_block();
  return kept_;
}

}  // namespace hvtrace
