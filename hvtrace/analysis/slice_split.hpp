// Splits one slice's time by what held it up.
#pragma once

#include <array>
#include <deque>
#include <map>

#include "model/flows.hpp"
#include "model/thread_states.hpp"
#include "model/vcpu_states.hpp"

namespace hvtrace::analysis {

struct SliceInfo {
  SchemaId schema{};
  LaneId lane{};
  Tid tid = kNoTid;
  Nanos start{};
  Nanos duration{};
  uint64_t flow = 0;
};

// The slice's own scheduler says when its thread ran and when it waited. Sleep counts as device time while a
// command runs that the slice led to, by flows, through any threads and machines. In a guest, time in which
// the thread's vCPU was preempted, or ran the hypervisor for it, is then taken out of those parts.
class SliceSplit {
 public:
  enum Part : uint8_t { kRunning, kWaiting, kPreempted, kHypervisor, kDevice, kUnknown, kParts };

  // `scheduled`: whether the trace has the machine's scheduler events.
  SliceSplit(const Catalog& catalog, const SliceInfo& slice, bool scheduled);

  // These take the whole stream, in order.
  void add(const Event& event, const EventRole& role);
  void add(const ThreadChange& change);
  void add(const VcpuInterval& interval);
  void finish() { advance(end_); }

  const SliceInfo& slice() const { return slice_; }
  // They add up to the duration.
  const std::array<Nanos, kParts>& parts() const { return parts_; }

 private:
  struct Stretch {
    Nanos start;
    Nanos end;
    Part part;
  };
  void advance(Nanos time);

  SliceInfo slice_;
  MachineId machine_;
  Nanos end_;
  bool scheduled_;

  Nanos done_;  // The parts cover the slice up to here.
  ThreadState state_ = ThreadState::kOnCpu;
  uint32_t cpu_ = 0;
  Nanos device_until_ = -kNever;
  std::array<Nanos, kParts> parts_{};
  std::map<uint32_t, std::deque<Stretch>> unsettled_;  // By vCPU: they wait for its intervals.
  RequestTracker request_;
};

}  // namespace hvtrace::analysis
