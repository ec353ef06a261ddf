// Moves a merged stream to the host's absolute clock. It comes after the merge so that records which
// collapse to the instant of a sleep keep their order.
#pragma once

#include "clock/sleep_map.hpp"
#include "engine/run.hpp"
#include "record/sink.hpp"

namespace hvtrace {

class AbsoluteClockSink final : public Sink {
 public:
  AbsoluteClockSink(const SleepMap& sleeps, Sink& next) : sleeps_(sleeps), next_(next) {}

  void define(const Definition& definition) override;
  void write(std::span<const Event> events) override { next_.write(move(events)); }
  void write_side(std::span<const Event> events) override { next_.write_side(move(events)); }
  void flush() override { next_.flush(); }
  void finish() override { next_.finish(); }

 private:
  std::span<const Event> move(std::span<const Event> events);

  const SleepMap& sleeps_;
  Sink& next_;
  std::vector<Shape> shapes_;
  std::vector<SourceId> lane_sources_;
  std::vector<Nanos> max_errors_;  // By source: this step widens bounds.
  EventBuffer moved_;
  std::vector<Word> payload_;
};

}  // namespace hvtrace
