#include "analysis/queue_summary.hpp"

namespace hvtrace::analysis {

void QueueSummary::note_flow(const Event& event, const EventRole& role) {
  const uint64_t flow = role.flow_of(event);
  if (flow == 0 || catalog_.lane(event.lane).spec.kind == LaneKind::kQueue) return;
  flows_.note(flow, event.time);
}

std::optional<Nanos> QueueSummary::queued_at(const Event& event, const EventRole& role) const {
  if (role.queued && event.payload[*role.queued] != 0) {
    return std::clamp(Nanos{event.integer(*role.queued)}, -kNever, kNever);
  }
  return flows_.start_of(role.flow_of(event));
}

void QueueSummary::add_slice(const Event& event, const EventRole& role, Nanos duration) {
  if (catalog_.lane(event.lane).spec.kind != LaneKind::kQueue) return;
  Queue& queue = queues_[event.lane];
  ++queue.commands;
  const Nanos end = event.time + duration;
  queue.busy += std::max(0ns, end - std::max(event.time, queue.busy_until));
  queue.busy_until = std::max(queue.busy_until, end);
  queue.first_start = std::min(queue.first_start, event.time);
  if (const auto queued = queued_at(event, role)) {
    queue.delays.add(static_cast<double>(std::max(0ns, event.time - *queued).count()), budget_);
  }
  Kernel& kernel = queue.kernels[catalog_.schema(event.schema).name];
  ++kernel.count;
  kernel.total += duration;
  kernel.longest = std::max(kernel.longest, duration);
}

}  // namespace hvtrace::analysis
