// Splits one slice's time by what held it up.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <unordered_set>

#include "model/event_roles.hpp"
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

  // Both take the whole stream, in order.
  void add(const Event& event, const EventRole& role);
  void add(const VcpuInterval& interval);
  void finish() { advance(end_); }

  const SliceInfo& slice() const { return slice_; }
  // They add up to the duration.
  const std::array<Nanos, kParts>& parts() const { return parts_; }

 private:
  enum class State : uint8_t { kOnCpu, kRunnable, kAsleep };
  struct Stretch {
    Nanos start;
    Nanos end;
    Part part;
  };
  // Another thread, while it works for the slice.
  struct Helper {
    size_t depth = 0;
    Nanos until{};
  };

  void advance(Nanos time);
  void follow_scheduler(const Event& event, const EventRole& role, uint32_t cpu);
  void follow_flows(const Event& event, const EventRole& role, MachineId machine);

  const Catalog& catalog_;
  SliceInfo slice_;
  MachineId machine_;
  Nanos end_;
  bool scheduled_;

  Nanos done_;  // The parts cover the slice up to here.
  State state_ = State::kOnCpu;
  uint32_t cpu_ = 0;
  Nanos device_until_ = -kNever;
  std::array<Nanos, kParts> parts_{};
  std::map<uint32_t, std::deque<Stretch>> unsettled_;  // By vCPU: they wait for its intervals.
  std::unordered_set<uint64_t> flows_;
  std::deque<uint64_t> earlier_flows_;            // The latest from before the slice.
  std::unordered_map<uint64_t, Helper> helpers_;  // By thread.
};

}  // namespace hvtrace::analysis
