// What a virtual CPU was doing for a while.
#pragma once

#include "record/definitions.hpp"

namespace hvtrace {

enum class VcpuState : uint8_t {
  kInGuest,     // An emulated vCPU is here whenever its thread runs.
  kHypervisor,  // Its thread runs outside the guest, and it has not halted.
  kPreempted,   // Its thread could run, and does not.
  kIdle,        // It has halted: its thread polls or sleeps.
  kBlocked,     // It has not halted, and its thread sleeps: for a page, say, or a lock in the hypervisor.
  kThrottled,   // Its thread could run, but has used up a CPU quota.
  kPaused,      // With its VM.
};
inline constexpr size_t kVcpuStates = 7;

// The first four states together cover all time, and each later one is a part of one of them.
constexpr VcpuState basic_state(VcpuState state) {
  return state == VcpuState::kBlocked     ? VcpuState::kHypervisor
         : state == VcpuState::kThrottled ? VcpuState::kPreempted
         : state == VcpuState::kPaused    ? VcpuState::kIdle
                                          : state;
}

constexpr std::string_view name_of(VcpuState state) {
  constexpr std::string_view kNames[] = {"guest",   "hypervisor", "preempted", "idle",
                                         "blocked", "throttled",  "paused"};
  return kNames[raw(state)];
}

struct VcpuInterval {
  VcpuInfo vcpu;
  VcpuState state = VcpuState::kIdle;
  Nanos start{};
  Nanos end{};
  std::string exit_reason{};  // Of the exit that it has not yet returned from. A wake-up ends a halt.
  // For kPreempted: the host thread on its CPU. 0 is the idle task, and kNoTid one that is not known.
  Tid preempted_by = kNoTid;
};

}  // namespace hvtrace
