// Watches a stream, from all machines, for the first event that meets a condition, or for a slice that is
// sure to meet it and does not end.
#pragma once

#include <set>

#include "query/slice_sink.hpp"
#include "query/wait_sink.hpp"
#include "query/where_sink.hpp"
#include "why/explain.hpp"

namespace hvtrace {

class Trigger final : public Consumer {
 public:
  struct Match {
    std::string text;                         // For people.
    std::optional<why::Question> question{};  // What to ask `why` about it.
  };

  // `slices` and then `waits`, where there are such, write to it. Throws UsageError.
  Trigger(const std::string& condition, Nanos after, const query::SliceSink* slices,
          query::WaitSink* waits = nullptr);

  // Once the stream is complete up to `after` past a match: what matched. The trigger is then armed again.
  std::optional<Match> take_if_due(Nanos horizon);
  // The same at the stream's end, when nothing more is worth waiting for.
  std::optional<Match> take_last();

  void consume(std::span<const Event> events) override;

 private:
  // Tells a slice from all others: its begin's time, lane and thread.
  using SliceKey = std::tuple<Nanos, LaneId, Tid>;

  why::Question question_about(const Event& event) const;
  void note_match(const Event& event, Nanos when, const char* remark);
  void find_overdue(Nanos now);

  query::Expression condition_;
  query::Judge judge_;
  Nanos after_;
  const query::SliceSink* slices_;
  query::WaitSink* waits_;
  std::optional<Match> match_;
  Nanos due_{};
  Nanos next_search_ = -kNever;
  // The open slices that have fired it, by the number of the begin, and the open spans.
  std::set<uint64_t> fired_slices_;
  std::set<SliceKey> fired_spans_;
};

}  // namespace hvtrace
