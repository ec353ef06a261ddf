#include "analysis/slice_split.hpp"

namespace hvtrace::analysis {
namespace {

constexpr size_t kMaxUnsettled = size_t{1} << 14;

}  // namespace

SliceSplit::SliceSplit(const Catalog& catalog, const SliceInfo& slice, bool scheduled)
    : slice_(slice),
      machine_(catalog.source_of(slice.lane).machine),
      end_(slice.start + slice.duration),
      scheduled_(scheduled && slice.tid != kNoTid),
      done_(slice.start),
      request_(catalog, machine_, slice.tid, slice.start, slice.flow) {}

void SliceSplit::advance(Nanos time) {
  for (time = std::min(time, end_); done_ < time;) {
    const bool on_device = device_until_ > done_ && (state_ == ThreadState::kAsleep || !scheduled_);
    const Part part = on_device                       ? kDevice
                      : !scheduled_                   ? kUnknown
                      : state_ == ThreadState::kOnCpu ? kRunning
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

void SliceSplit::add(const ThreadChange& change) {
  if (change.machine != machine_ || change.tid != slice_.tid || change.cause.time > end_) return;
  advance(change.cause.time);
  state_ = change.state;
  cpu_ = change.cpu;
}

void SliceSplit::add(const Event& event, const EventRole& role) {
  if (event.time > end_ || !request_.update(event, role)) return;
  advance(event.time);
  device_until_ =
      std::max(device_until_, event.time + (role.kind == EventKind::kSpan ? event.duration() : 0ns));
}

}  // namespace hvtrace::analysis
