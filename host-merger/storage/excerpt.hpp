// A part of a recording as a trace of its own.
#pragma once

#include "file/trim_sink.hpp"
#include "record/batch_builder.hpp"
#include "record/catalog.hpp"
#include "storage/numbered_paths.hpp"

namespace hvtrace {

// Its ledgers book each record that the recording wrote, and the excerpt does not have, under `rest`. Records
// that were still on their way are left out of them.
class Excerpt final : public Sink {
 public:
  Excerpt(uint64_t Ledger::*rest, Sink& next) : rest_(rest), trim_(next), out_(trim_) {}

  // Carries on from `catalog`, as a trace that starts at `start` and defines only what it needs.
  void begin(const Catalog& catalog, Nanos start);

  void write(const SharedBatch& batch) override;

  // For a caller that takes only some of a batch: its definitions first, and then any of its records.
  void define(const Batch& batch);
  void add(const SharedBatch& batch, std::span<const Event> events) { out_.forward(batch, count(events)); }
  // These two copy the events.
  void add(std::span<const Event> events) { out_.write(count(events)); }
  void add_side(std::span<const Event> events) { out_.write_side(count(events)); }

  void flush() override;
  void finish() override;

 private:
  std::span<const Event> count(std::span<const Event> events);
  void adopt(const Catalog& catalog);
  void send_ledgers();

  uint64_t Ledger::*rest_;
  TrimSink trim_;
  BatchBuilder out_;
  Catalog catalog_;                 // The whole recording's.
  std::vector<bool> markers_;       // By schema.
  std::vector<uint64_t> kept_;      // By source.
  std::vector<SourceStatus> sent_;  // Likewise.
};

}  // namespace hvtrace
