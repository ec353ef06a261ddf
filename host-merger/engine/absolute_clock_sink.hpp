// Moves a merged stream to the host's absolute clock. It comes after the merge so that records which
// collapse to the instant of a sleep keep their order.
#pragma once

#include "clock/sleep_map.hpp"
#include "engine/run.hpp"
#include "record/batch_builder.hpp"

namespace hvtrace {

class AbsoluteClockSink final : public Sink {
 public:
  AbsoluteClockSink(const SleepMap& sleeps, Sink& next) : sleeps_(sleeps), out_(next) {}

  void write(const SharedBatch& batch) override;
  void flush() override { out_.flush(); }
  void finish() override { out_.finish(); }

 private:
  std::span<const Event> move(std::span<const Event> events);

  const SleepMap& sleeps_;
  BatchBuilder out_;
  std::vector<Shape> shapes_;
  std::vector<Nanos> max_errors_;  // By source: this step widens bounds.
  EventBuffer moved_;
  std::vector<Word> payload_;
};

}  // namespace hvtrace
