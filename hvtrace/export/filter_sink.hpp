// Passes on the events that patterns choose, and all markers.
#pragma once

#include "query/kept_tally.hpp"
#include "record/catalog.hpp"
#include "record/patterns.hpp"
#include "record/sink.hpp"

namespace hvtrace {

// The ledgers that it passes on book every record that did not come through as filtered, so that they still
// balance after a cut.
class FilterSink final : public Sink {
 public:
  // Markers explain gaps, so they pass unless `filter_markers`.
  FilterSink(std::vector<std::string> patterns, bool filter_markers, Sink& next)
      : patterns_(std::move(patterns)), filter_markers_(filter_markers), out_(next) {}

  void write(const SharedBatch& batch) override;
  void flush() override { out_.flush(); }
  void finish() override { out_.finish(); }

 private:
  enum class Verdict : uint8_t { kUnknown, kDrop, kKeep, kKeepMarker };
  struct Machine {
    EventFilter filter;
    std::vector<Verdict> verdicts{};  // By schema.
  };

  Verdict judge(const EventFilter& filter, const Schema& schema) const;
  std::span<const Event> choose(std::span<const Event> events);

  std::vector<std::string> patterns_;
  bool filter_markers_;
  BatchBuilder out_;
  Catalog catalog_;
  std::vector<Machine> machines_;
  KeptTally kept_;
  std::vector<Event> chosen_;
};

// The including patterns that match no event of the catalog.
std::vector<std::string> unmatched_patterns(const std::vector<std::string>& patterns, const Catalog& catalog);

}  // namespace hvtrace
