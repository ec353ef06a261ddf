// Watches a stream, from all machines, for the first event that meets a condition.
#pragma once

#include "query/where_sink.hpp"

namespace hvtrace {

class Trigger final : public Consumer {
 public:
  // Throws UsageError.
  Trigger(const std::string& condition, Nanos after)
      : judge_(query::Expression(condition), catalog()), after_(after) {}

  // Once the stream is complete up to `after` past a match: what matched. The trigger is then armed again.
  std::optional<std::string> take_if_due(Nanos horizon) {
    if (!match_ || horizon <= due_) return std::nullopt;
    return std::exchange(match_, std::nullopt);
  }

  void consume(std::span<const Event> events) override {
    for (const Event& event : events) {
      if (!judge_.judge(event).passes || match_) continue;
      const Schema& schema = catalog().schema(event.schema);
      match_ = catalog().machine(catalog().source_of(event.lane).machine).name + "/" + schema.full_name();
      due_ = event.time + (schema.kind == EventKind::kSpan ? event.duration() : 0ns) + after_;
    }
  }

 private:
  query::Judge judge_;
  Nanos after_;
  std::optional<std::string> match_;
  Nanos due_{};
};

}  // namespace hvtrace
