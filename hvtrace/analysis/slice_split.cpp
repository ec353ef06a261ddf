#include "analysis/slice_split.hpp"

namespace hvtrace::analysis {
namespace {

constexpr size_t kMaxFlows = size_t{1} << 16;
constexpr size_t kMaxEarlierFlows = 256;
constexpr size_t kMaxUnsettled = size_t{1} << 14;

}  // namespace

SliceSplit::SliceSplit(const Catalog& catalog, const SliceInfo& slice, bool scheduled)
    : catalog_(catalog),
      slice_(slice),
      machine_(catalog.source_of(slice.lane).machine),
      end_(slice.start + slice.duration),
      scheduled_(scheduled && slice.tid != kNoTid),
      done_(slice.start) {
  if (slice.flow != 0) flows_.insert(slice.flow);
}

void SliceSplit::advance(Nanos time) {
  for (time = std::min(time, end_); done_ < time;) {
    const bool on_device = device_until_ > done_ && (state_ == State::kAsleep || !scheduled_);
    const Part part = on_device                 ? kDevice
                      : !scheduled_             ? kUnknown
                      : state_ == State::kOnCpu ? kRunning
                                                : kWaiting;
    const Stretch stretch{done_, on_device ? std::min(time, device_until_) : time, part};
    parts_[part] += stretch.end - stretch.start;
    done_ = stretch.end;
    if (machine_ == kHostMachine || (part != kRunning && part != kWaiting)) continue;
    std::deque<Stretch>& stretches = unsettled_[cpu_];
    stretches.push_back(stretch);
    if (stretches.size() > kMaxUnsettled) stretches.pop_front();
  }
}

void SliceSplit::add(const VcpuInterval& interval) {
  if (interval.vcpu.machine != machine_ || interval.end <= slice_.start || interval.start >= end_) return;
  advance(interval.end);
  std::deque<Stretch>& stretches = unsettled_[interval.vcpu.index];
  for (const Stretch& stretch : stretches) {
    const Nanos overlap = std::min(stretch.end, interval.end) - std::max(stretch.start, interval.start);
    // A vCPU that sleeps under a running thread waits for the hypervisor: for a page, say.
    const Part part = interval.state == VcpuState::kPreempted                             ? kPreempted
                      : interval.state != VcpuState::kInGuest && stretch.part == kRunning ? kHypervisor
                                                                                          : stretch.part;
    parts_[stretch.part] -= std::max(overlap, 0ns);
    parts_[part] += std::max(overlap, 0ns);
  }
  while (!stretches.empty() && stretches.front().end <= interval.end) stretches.pop_front();
}

void SliceSplit::follow_scheduler(const Event& event, const EventRole& role, uint32_t cpu) {
  const bool current = event.tid == slice_.tid;
  if (role.switches && current) {
    advance(event.time);
    state_ = (event.payload[role.switches->previous_state] & 0xff) == 0 ? State::kRunnable : State::kAsleep;
    cpu_ = cpu;
  } else if (role.switches ? tid_in(event, role.switches->next) == slice_.tid
                           : current && (state_ != State::kOnCpu || cpu_ != cpu)) {
    advance(event.time);
    state_ = State::kOnCpu;
    cpu_ = cpu;
  } else if (role.woken && tid_in(event, *role.woken) == slice_.tid && state_ == State::kAsleep) {
    advance(event.time);
    state_ = State::kRunnable;
  }
}

void SliceSplit::follow_flows(const Event& event, const EventRole& role, MachineId machine) {
  const uint64_t flow = role.flow_of(event);
  const bool linked = flow != 0 && flows_.contains(flow);
  const Nanos end = event.time + (role.kind == EventKind::kSpan ? event.duration() : 0ns);
  if (catalog_.lane(event.lane).spec.kind == LaneKind::kQueue) {
    if (!linked) return;
    advance(event.time);
    device_until_ = std::max(device_until_, end);
    if (flow != slice_.flow) flows_.erase(flow);
    return;
  }
  bool works_for_it = machine == machine_ && event.tid == slice_.tid;
  if (works_for_it && event.time < slice_.start && flow != 0 && !linked) {
    // A slice such as clFinish waits for what its thread started before it.
    earlier_flows_.push_back(flow);
    if (earlier_flows_.size() > kMaxEarlierFlows) {
      flows_.erase(earlier_flows_.front());
      earlier_flows_.pop_front();
    }
  } else if (const uint64_t key = thread_key(machine, event.tid);
             !works_for_it && (linked || helpers_.contains(key))) {
    Helper& helper = helpers_[key];
    works_for_it = linked || helper.depth > 0 || event.time < helper.until;
    if (linked) helper.until = std::max(helper.until, end);
    if (role.kind == EventKind::kBegin && works_for_it) ++helper.depth;
    if (role.kind == EventKind::kEnd && helper.depth > 0) --helper.depth;
    if (!works_for_it) helpers_.erase(key);
  }
  if (works_for_it && flow != 0 && flows_.size() < kMaxFlows) flows_.insert(flow);
}

void SliceSplit::add(const Event& event, const EventRole& role) {
  if (event.time > end_ || role.marker) return;
  const MachineId machine = catalog_.source_of(event.lane).machine;
  const LaneSpec& lane = catalog_.lane(event.lane).spec;
  if (lane.kind == LaneKind::kCpu && machine == machine_) follow_scheduler(event, role, lane.cpu);
  if (role.flow || role.kind == EventKind::kBegin || role.kind == EventKind::kEnd)
    follow_flows(event, role, machine);
}

}  // namespace hvtrace::analysis
