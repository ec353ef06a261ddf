// A track for each virtual CPU, of what it was doing. Perfetto derives nothing from KVM's events by itself.
#pragma once

#include "export/perfetto/track_events.hpp"
#include "model/vcpu_states.hpp"

namespace hvtrace::perfetto {

inline std::string label_of(const VcpuInterval& interval, const Catalog& catalog) {
  if (interval.state == VcpuState::kInGuest) return "in guest";
  if (interval.state == VcpuState::kIdle) return "idle";
  if (interval.state == VcpuState::kThrottled) return "throttled";
  if (interval.state == VcpuState::kPaused) return "paused";
  if (interval.state != VcpuState::kPreempted) {
    const std::string label = interval.state == VcpuState::kBlocked ? "blocked" : "hypervisor";
    return interval.exit_reason.empty() ? label : label + ": " + interval.exit_reason;
  }
  if (interval.preempted_by == kNoTid) return "preempted";
  if (interval.preempted_by == Tid{0}) return "waking up";
  for (const VcpuInfo& other : catalog.vcpus()) {
    if (other.host != interval.vcpu.host || other.thread != interval.preempted_by) continue;
    return "preempted by " + catalog.machine(other.machine).name + " vCPU " + std::to_string(other.index);
  }
  const ThreadName* thread = catalog.thread(interval.vcpu.host, interval.preempted_by);
  return "preempted by " +
         (thread != nullptr ? thread->name : "thread " + std::to_string(raw(interval.preempted_by)));
}

inline void draw(const VcpuInterval& interval, const Catalog& catalog, Tracks& tracks, TrackEvents& events) {
  events.add_derived(tracks.vcpu(interval.vcpu), "hvtrace.vcpu", label_of(interval, catalog), interval.start,
                     interval.end);
}

}  // namespace hvtrace::perfetto
