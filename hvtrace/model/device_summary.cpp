#include "model/device_summary.hpp"

namespace hvtrace {
namespace {

// Any device takes about this long to go from one command to the next.
constexpr Nanos kShortestGap = 10us;

void cover(DeviceSummary::Use& use, Nanos start, Nanos end) {
  if (use.open > 0) start = std::min(start, use.busy_until);
  use.busy += std::max(0ns, end - std::max(start, use.busy_until));
  use.busy_until = std::max(use.busy_until, end);
  use.first_start = std::min(use.first_start, start);
}

}  // namespace

void DeviceSummary::add(std::span<const Event> events) {
  const std::span<const LaneInfo> lanes = catalog_.lanes();
  for (const Event& event : events) {
    const LaneInfo& lane = lanes[raw(event.lane)];
    if (lane.spec.kind == LaneKind::kCpu || event.time > to_) continue;
    const EventRole& role = roles_.of(event);
    if (role.marks_loss && catalog_.source(lane.source).role == SourceRole::kDevice) {
      in_doubt_.insert(ids_.of(lane.source));
    } else if (lane.spec.kind != LaneKind::kQueue) {
      if (const uint64_t flow = role.flow_of(event); flow != 0) flows_.note(flow, event.time);
    } else if (event.time >= from_ && !role.marker && !role.waits_for_device) {
      add_on_queue(event, role);
    }
  }
}

// A command with no `queued` time waits from the first record of its flow.
std::optional<Nanos> DeviceSummary::delay_of(const Event& event, const EventRole& role) const {
  const std::optional<Nanos> queued = role.queued && event.payload[*role.queued] != 0
                                          ? std::clamp(Nanos{event.integer(*role.queued)}, -kNever, kNever)
                                          : flows_.start_of(role.flow_of(event));
  return queued && !role.is_part ? std::optional(std::max(0ns, event.time - *queued)) : std::nullopt;
}

void DeviceSummary::count(Use& use, const Event& event, const EventRole& role, Nanos duration) {
  Kernel& kernel = use.kernels[catalog_.schema(event.schema).name];
  ++kernel.count;
  kernel.total = std::min(kernel.total, kNever - duration) + duration;
  kernel.longest = std::max(kernel.longest, duration);
  if (role.is_part) return;
  ++use.commands;
  if (const auto delay = delay_of(event, role)) use.delays.add(static_cast<double>(delay->count()), budget_);
}

// The time before a process's first command is no gap: nobody was feeding the device.
void DeviceSummary::note_gap(Device& device, const Event& event, const EventRole& role) {
  const SourceId source = catalog_.lane(event.lane).source;
  const bool is_first = have_run_.insert(source).second;
  const bool in_doubt = in_doubt_.erase(ids_.of(source)) > 0;
  if (is_first || in_doubt || device.open > 0 || event.time - device.busy_until < kShortestGap) return;
  if (role.flow_of(event) == 0 && !role.submitter) return;
  const IdleGap gap{device.busy_until, event.time, event.lane};
  on_gap_(gap);
  const auto longer = [](const IdleGap& a, const IdleGap& b) { return a.end - a.start > b.end - b.start; };
  std::vector<IdleGap>& gaps = device.longest_gaps;
  gaps.insert(std::upper_bound(gaps.begin(), gaps.end(), gap, longer), gap);
  if (gaps.size() > kLongestGapsKept) gaps.pop_back();
}

void DeviceSummary::add_on_queue(const Event& event, const EventRole& role) {
  if (role.kind == EventKind::kInstant || role.kind == EventKind::kCounter) return;
  const SourceId source = catalog_.lane(event.lane).source;
  const auto [entry, is_new] = devices_.try_emplace(ids_.of(source));
  Device& device = entry->second;
  if (is_new) device.source = source;
  Use& queue = queues_[event.lane];
  const Nanos duration = role.kind == EventKind::kSpan
                             ? std::clamp(event.duration(), 0ns, std::min(kNever, kNever - event.time))
                             : 0ns;
  if (!role.is_part && (role.kind != EventKind::kEnd || queue.open > 0)) {
    if (role.kind != EventKind::kEnd) note_gap(device, event, role);
    for (Use* use : {&queue, static_cast<Use*>(&device)}) cover(*use, event.time, event.time + duration);
  }
  const auto count_both = [&](const Event& begin, Nanos length) {
    for (Use* use : {&queue, static_cast<Use*>(&device)}) count(*use, begin, roles_.of(begin), length);
    if (on_command) on_command(begin, length, delay_of(begin, roles_.of(begin)));
  };
  if (role.kind == EventKind::kSpan) return count_both(event, duration);

  const StackId stack = stack_of(source, event.lane, kNoTid);
  if (role.kind == EventKind::kBegin) {
    open_.begin(stack, event.schema).assign(event);
  } else if (const auto* slice = open_.end(stack, event.schema).slice) {
    count_both(slice->note.get(), std::max(0ns, event.time - slice->note.time()));
  }
  device.open -= queue.open;
  queue.open = open_.open_on(stack).size();
  device.open += queue.open;
}

}  // namespace hvtrace
