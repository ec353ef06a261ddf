#include "analysis/periods.hpp"

namespace hvtrace::analysis {
namespace {

// A longer stretch with no records is shown as one period, so that a gap of days does not flood the output.
constexpr int64_t kMostEmptyPeriods = 100;

}  // namespace

void Periods::reach(Nanos time) {
  reached_ = std::max(reached_, time);
  for (bool is_empty = false; reached_ - from_ >= length_; is_empty = true) {
    const int64_t left = (reached_ - from_) / length_;
    const Nanos to = from_ + (is_empty && left > kMostEmptyPeriods ? left : 1) * length_;
    aggregator_.end_period();
    show_(std::exchange(from_, to), to);
    aggregator_.begin_period();
  }
}

void Periods::write(const SharedBatch& batch) {
  Batch head = *batch;
  head.events = {};
  aggregator_.write(std::make_shared<const Batch>(std::move(head)));
  const Nanos start = batch->catalog.trace().start;
  for (std::span<const Event> left = batch->events; !left.empty();) {
    reach(left.front().time - start);
    const auto in_period = [&](const Event& event) { return event.time - start - from_ < length_; };
    const std::span part(left.begin(), std::partition_point(left.begin() + 1, left.end(), in_period));
    aggregator_.consume(part);
    reached_ = std::max(reached_, part.back().time - start);
    left = left.subspan(part.size());
  }
  if (abs(batch->horizon) < kNever) reach(batch->horizon - start);
}

void Periods::finish() {
  aggregator_.finish();
  show_(from_, reached_);
}

}  // namespace hvtrace::analysis
