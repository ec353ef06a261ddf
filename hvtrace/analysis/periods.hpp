// Cuts the stream of an aggregation into periods of one length.
#pragma once

#include <functional>

#include "analysis/aggregator.hpp"

namespace hvtrace::analysis {

// A slice counts in the period in which it ends, and a late or deferred record in the one in which it
// arrives.
class Periods final : public Sink {
 public:
  // Its times are counted from the trace's start. The aggregator holds that period's values meanwhile.
  using Show = std::function<void(Nanos from, Nanos to)>;

  Periods(Aggregator& aggregator, Nanos length, Nanos first, Show show)
      : aggregator_(aggregator), length_(length), from_(first), reached_(first), show_(std::move(show)) {}

  void write(const SharedBatch& batch) override;
  void flush() override {}
  // Shows the last period, which may be shorter.
  void finish() override;

 private:
  void reach(Nanos time);

  Aggregator& aggregator_;
  Nanos length_;
  Nanos from_;
  Nanos reached_;
  Show show_;
};

}  // namespace hvtrace::analysis
