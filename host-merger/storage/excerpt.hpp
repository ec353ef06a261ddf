// A part of a recording as a trace of its own.
#pragma once

#include "record/catalog.hpp"
#include "record/sink.hpp"

namespace hvtrace {

// Its ledgers book each record that the recording wrote, and the excerpt does not have, under `rest`. Records
// that were still on their way are left out of them.
class Excerpt final : public Sink {
 public:
  Excerpt(uint64_t Ledger::*rest, Sink& next) : rest_(rest), next_(next) {}

  // Defines all that `catalog` has, for a trace that starts at `start`.
  void begin(const Catalog& catalog, Nanos start);

  void define(const Definition& definition) override;
  void write(std::span<const Event> events) override { next_.write(count(events)); }
  void write_side(std::span<const Event> events) override { next_.write_side(count(events)); }
  void flush() override;
  void finish() override;

 private:
  std::span<const Event> count(std::span<const Event> events);
  void send_ledgers();

  uint64_t Ledger::*rest_;
  Sink& next_;
  Catalog catalog_;
  std::vector<bool> markers_;       // By schema.
  std::vector<uint64_t> kept_;      // By source.
  std::vector<SourceStatus> sent_;  // Likewise.
};

// The first numbered paths that are not in use.
std::vector<std::string> first_free(const std::vector<std::string>& paths);
// "trace.hvt" and 3 give "trace-0003.hvt".
std::vector<std::string> numbered(const std::vector<std::string>& paths, uint32_t number);

}  // namespace hvtrace
