#include "model/vcpu_queue.hpp"

#include <utility>

namespace hvtrace {
namespace {

// A cgroup is sampled at least once a second, and a guest's records come more often than that.
constexpr Nanos kLongestHold = 2500ms;
constexpr size_t kMostHeld = 16'384;

}  // namespace

void VcpuQueue::add(const VcpuInterval& interval, bool unconfirmed) {
  if (unconfirmed) unconfirmed_from_ = std::min(unconfirmed_from_, interval.start);
  held_.push_back(interval);
  release(interval.end, false);
}

void VcpuQueue::confirm() { unconfirmed_from_ = kNever; }

void VcpuQueue::begin_wait(Nanos time, bool to_idle) {
  end_wait(time);
  waits_.push_back({time, kNever});
  left_idle_cpu_ = to_idle;
}

void VcpuQueue::end_wait(Nanos time) {
  if (waits_.empty() || waits_.back().end != kNever) return;
  CpuWait& wait = waits_.back();
  wait.end = time;
  wait.throttled |= left_idle_cpu_ && time - wait.start >= kLeastThrottling;
}

void VcpuQueue::apply(const QuotaSample& before, const QuotaSample& after) {
  has_quota_ = true;
  mark_throttled(waits_, before, after);
}

bool VcpuQueue::is_throttled(const VcpuInterval& interval) {
  while (first_wait_ < waits_.size() && waits_[first_wait_].end <= interval.start) ++first_wait_;
  if (interval.state != VcpuState::kPreempted || first_wait_ == waits_.size()) return false;
  return waits_[first_wait_].throttled && waits_[first_wait_].start <= interval.start;
}

void VcpuQueue::release(Nanos now, bool everything) {
  while (!held_.empty()) {
    VcpuInterval& interval = held_.front();
    const bool unconfirmed = interval.end > unconfirmed_from_;
    const bool overdue = everything || held_.size() > kMostHeld || now - interval.end > kLongestHold;
    if ((has_quota_ || unconfirmed) && !overdue) break;
    if (unconfirmed && interval.state == VcpuState::kBlocked) interval.state = VcpuState::kIdle;
    if (is_throttled(interval)) {
      // It no longer matters who had the CPU, so the parts of this wait become one.
      if (held_.size() > 1 && held_[1].state == VcpuState::kPreempted && held_[1].start == interval.end &&
          held_[1].end <= waits_[first_wait_].end) {
        held_[1].start = interval.start;
        held_.pop_front();
        continue;
      }
      interval.state = VcpuState::kThrottled;
      interval.preempted_by = kNoTid;
    }
    output_(interval);
    held_.pop_front();
  }
  if (first_wait_ > waits_.size() / 2) {
    waits_.erase(waits_.begin(), waits_.begin() + static_cast<ptrdiff_t>(std::exchange(first_wait_, 0)));
  }
}

}  // namespace hvtrace
