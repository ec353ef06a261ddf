#include "record/batch_builder.hpp"

#include <algorithm>
#include <utility>

#include "base/assert.hpp"
#include "base/overloaded.hpp"
#include "base/pool.hpp"

namespace hvtrace {
namespace {

constexpr size_t kBatchDefinitions = 4096;
constexpr size_t kBatchCopiedBytes = size_t{1} << 20;
constexpr size_t kFirstBlockWords = 64;
// 5 MiB.
constexpr size_t kSpareEventArrays = 32;

bool is_part_of(std::span<const Event> whole, std::span<const Event> part) {
  return std::less_equal{}(whole.data(), part.data()) &&
         std::less_equal{}(part.data() + part.size(), whole.data() + whole.size());
}

}  // namespace

std::shared_ptr<EventArray> take_event_array() {
  static Pool<EventArray> pool(kSpareEventArrays);
  return pool.take();
}

// Such a definition may go ahead of records that were written before it.
bool BatchBuilder::only_adds(const Definition& definition) const {
  return std::visit(Overloaded{
                        [&](const SourceInfo& info) { return raw(info.id) == catalog_.sources().size(); },
                        [&](const LaneInfo& info) { return raw(info.id) == catalog_.lanes().size(); },
                        [](const SchemaInfo&) { return true; },
                        [](const ClockKnot&) { return true; },
                        [](const auto&) { return false; },
                    },
                    definition);
}

void BatchBuilder::define(const Definition& definition) {
  // After each batch the next change copies a table, so a large catalog gets large batches.
  const size_t entries = catalog_.sources().size() + catalog_.lanes().size() + catalog_.schemas().size();
  const bool full = definitions_.size() >= std::max(kBatchDefinitions, entries / 4);
  if ((copies_ && !only_adds(definition)) || full) send();
  stage(definition);
}

void BatchBuilder::stage(const Definition& definition) {
  catalog_.apply(definition);
  definitions_.push_back(definition);
}

void BatchBuilder::expect_definitions(size_t count) {
  if (count > definitions_.capacity()) definitions_.reserve(definitions_.size() + count);
}

void BatchBuilder::follow(const Batch& batch, const Amend& amend) {
  if (copies_) send();
  expect_definitions(batch.definitions.size());
  catalog_.follow(batch.catalog);
  for (Definition definition : batch.definitions) {
    if (const auto* source = std::get_if<SourceInfo>(&definition)) catalog_.apply(SourceStatus{source->id});
    if (std::holds_alternative<TraceInfo>(definition) || std::holds_alternative<SourceStatus>(definition) ||
        std::holds_alternative<VcpuInfo>(definition)) {
      if (!amend(definition)) continue;
      catalog_.apply(definition);
    }
    definitions_.push_back(std::move(definition));
  }
}

void BatchBuilder::copy(std::span<const Event> events, std::vector<Event> Copies::*into) {
  for (const Event& event : events) {
    if (copies_ && (((*copies_).*into).size() == kBatchEvents || copies_->word_bytes >= kBatchCopiedBytes))
      send();
    if (!copies_) copies_ = std::make_shared<Copies>();
    std::vector<std::vector<Word>>& blocks = copies_->words;
    if (blocks.empty() || blocks.back().capacity() - blocks.back().size() < event.payload_words) {
      const size_t words =
          std::max(copies_->word_bytes / sizeof(Word), kFirstBlockWords + event.payload_words);
      blocks.emplace_back().reserve(words + event.payload_words);
      copies_->word_bytes += blocks.back().capacity() * sizeof(Word);
    }
    std::vector<Word>& block = blocks.back();
    ((*copies_).*into).emplace_back(event).payload = block.data() + block.size();
    block.insert(block.end(), event.payload, event.payload + event.payload_words);
  }
}

void BatchBuilder::write(std::span<const Event> events) { copy(events, &Copies::events); }

void BatchBuilder::write_side(std::span<const Event> events) {
  // A batch's side events are read first, and these may end slices that the waiting events begin.
  if (!events.empty() && copies_ && !copies_->events.empty()) send();
  copy(events, &Copies::side);
}

void BatchBuilder::share(std::span<const Event> events, std::vector<Owner> owners, size_t bytes,
                         Nanos horizon) {
  if (copies_ && !copies_->events.empty()) send();
  send(events, std::move(owners), bytes, horizon);
}

void BatchBuilder::forward(const SharedBatch& from, std::span<const Event> events, Nanos horizon) {
  if (events.size() <= from->events.size() / 2) {
    write(events);
    return reach(horizon);
  }
  if (is_part_of(from->events, events)) return share(events, {from}, from->bytes(), horizon);
  const auto array = std::make_shared<const std::vector<Event>>(events.begin(), events.end());
  share(*array, {from, array}, from->bytes() + events.size_bytes(), horizon);
}

void BatchBuilder::send(std::span<const Event> events, std::vector<Owner> owners, size_t bytes,
                        Nanos horizon) {
  std::span<const Event> side;
  if (copies_) {
    HVTRACE_ASSERT(events.empty() || copies_->events.empty());
    side = copies_->side;
    if (events.empty()) events = copies_->events;
    bytes += copies_->word_bytes + (copies_->side.capacity() + copies_->events.capacity()) * sizeof(Event);
    owners.push_back(std::exchange(copies_, nullptr));
  }
  horizon_ = std::max({horizon_, horizon, events.empty() ? horizon : events.back().time});
  bytes += catalog_.bytes_apart_from(sent_catalog_);
  sent_catalog_ = catalog_;
  sink_.write(std::make_shared<const Batch>(
      Batch{catalog_, std::exchange(definitions_, {}), side, events, horizon_, std::move(owners), bytes}));
}

void BatchBuilder::reach(Nanos horizon) { send({}, {}, 0, horizon); }

void BatchBuilder::send() {
  if (copies_ || !definitions_.empty()) reach(horizon_);
}

void BatchBuilder::flush() {
  send();
  sink_.flush();
}

void BatchBuilder::finish() {
  send();
  sink_.finish();
}

}  // namespace hvtrace
