// How busy each device queue was, and with what.
#pragma once

#include <map>

#include "model/distribution.hpp"
#include "model/flows.hpp"

namespace hvtrace::analysis {

class QueueSummary {
 public:
  struct Kernel {
    uint64_t count = 0;
    Nanos total{};
    Nanos longest{};
  };
  struct Queue {
    uint64_t commands = 0;
    Nanos busy{};  // Commands that overlap count once.
    Nanos first_start = kNever;
    Nanos busy_until = -kNever;
    Distribution delays;
    std::map<std::string, Kernel> kernels;
  };

  explicit QueueSummary(const Catalog& catalog) : catalog_(catalog) {}

  // For every record. A command with no `queued` time waits from the first record of its flow.
  void note_flow(const Event& event, const EventRole& role);
  // For a span, or a begin whose end has come.
  void add_slice(const Event& event, const EventRole& role, Nanos duration);

  const std::map<LaneId, Queue>& queues() const { return queues_; }

 private:
  std::optional<Nanos> queued_at(const Event& event, const EventRole& role) const;

  const Catalog& catalog_;
  std::map<LaneId, Queue> queues_;
  FlowTracker flows_;
  SampleBudget budget_;
};

}  // namespace hvtrace::analysis
