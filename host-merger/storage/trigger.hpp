// Watches a stream, from all machines, for the first event that meets a condition, or for a slice that is
// sure to meet it and does not end.
#pragma once

#include <set>

#include "query/slice_sink.hpp"
#include "query/where_sink.hpp"

namespace hvtrace {

class Trigger final : public Consumer {
 public:
  // `slices`, if there is one, is what writes to it. Throws UsageError.
  Trigger(const std::string& condition, Nanos after, const query::SliceSink* slices);

  // Once the stream is complete up to `after` past a match: what matched. The trigger is then armed again.
  std::optional<std::string> take_if_due(Nanos horizon);
  // The same at the stream's end, when nothing more is worth waiting for.
  std::optional<std::string> take_last();

  void consume(std::span<const Event> events) override;

 private:
  // Tells a slice from all others: its begin's time, lane and thread.
  using SliceKey = std::tuple<Nanos, LaneId, Tid>;

  void note_match(const Event& event, Nanos when, const char* remark);
  void find_overdue(Nanos now);

  query::Expression condition_;
  query::Judge judge_;
  Nanos after_;
  const query::SliceSink* slices_;
  std::optional<std::string> match_;
  Nanos due_{};
  Nanos next_search_ = -kNever;
  // The open slices that have fired it, by the number of the begin, and the open spans.
  std::set<uint64_t> fired_slices_;
  std::set<SliceKey> fired_spans_;
};

}  // namespace hvtrace
