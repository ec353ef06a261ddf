// What must hold of a merged stream, whatever went into it.
#pragma once

#include <memory>

#include "record/catalog.hpp"
#include "record/sink.hpp"

namespace hvtrace::fuzz {

// When the fuzzed recordings begin.
inline constexpr Nanos kStart = 1s;

// Checks the order, and that each event fits its schema. It also runs one exporter, into nothing.
class CheckedStream final : public Sink {
 public:
  // Any number chooses an exporter.
  explicit CheckedStream(unsigned exporter);

  void write(const SharedBatch& batch) override;
  void flush() override { exporter_->flush(); }
  void finish() override { exporter_->finish(); }

  // Every record is in the stream or counted.
  void check_ledgers() const;

 private:
  void check(const Event& event);

  Catalog catalog_;
  std::unique_ptr<Sink> exporter_;
  std::vector<uint64_t> written_;  // By source.
  Nanos last_ = Nanos::min();
};

// An event of each kind, with a field of each type among them.
std::vector<Schema> sample_schemas();
// A record of each of those, a microsecond apart.
Chunk sample_chunk(Ticks start);

}  // namespace hvtrace::fuzz
