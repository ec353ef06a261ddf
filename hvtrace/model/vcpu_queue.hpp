// Holds one vCPU's intervals until later records can no longer change them. A wait turns out to be a quota at
// its cgroup's next sample, and a sleep counts as blocked once the guest shows that it was still being
// recorded.
#pragma once

#include <deque>
#include <functional>

#include "model/quotas.hpp"
#include "model/vcpu_interval.hpp"

namespace hvtrace {

class VcpuQueue {
 public:
  using Output = std::function<void(const VcpuInterval&)>;

  explicit VcpuQueue(const Output& output) : output_(output) {}

  // In order. With `unconfirmed` it is kBlocked, and becomes kIdle unless confirm() follows.
  void add(const VcpuInterval& interval, bool unconfirmed = false);
  void confirm();
  // The vCPU's thread begins and ends a wait for a CPU. `to_idle`: it left that CPU with nothing to run.
  void begin_wait(Nanos time, bool to_idle);
  void end_wait(Nanos time);
  // Two samples in a row, of a cgroup that holds the thread.
  void apply(const QuotaSample& before, const QuotaSample& after);
  void finish() { release(kNever, true); }

 private:
  void release(Nanos now, bool everything);
  bool is_throttled(const VcpuInterval& interval);

  const Output& output_;
  std::deque<VcpuInterval> held_;
  std::vector<CpuWait> waits_;  // In order. The last ends at kNever while it goes on.
  size_t first_wait_ = 0;       // Those before it are older than all that is held.
  bool left_idle_cpu_ = false;
  bool has_quota_ = false;
  Nanos unconfirmed_from_ = kNever;
};

}  // namespace hvtrace
