// The one tracker of vCPU states: what each virtual CPU was doing, from the host's scheduler and KVM events
// alone.
#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "model/event_roles.hpp"

namespace hvtrace {

enum class VcpuState : uint8_t {
  kInGuest,     // An emulated vCPU is here whenever its thread runs.
  kHypervisor,  // Its thread runs, outside the guest.
  kPreempted,   // Its thread could run, and does not.
  kIdle,
};

struct VcpuInterval {
  VcpuInfo vcpu;
  VcpuState state = VcpuState::kIdle;
  Nanos start{};
  Nanos end{};
  std::string exit_reason{};  // For kHypervisor: of the last exit, if one was seen.
  Tid preempted_by = kNoTid;  // For kPreempted: the host thread on its CPU. 0 is the idle task.
};

class VcpuTracker {
 public:
  // `on_interval` gets each vCPU's intervals in order, as they end. The caller keeps the catalog current.
  VcpuTracker(const Catalog& catalog, std::function<void(const VcpuInterval&)> on_interval)
      : catalog_(catalog), on_interval_(std::move(on_interval)) {}

  // Takes the whole ordered stream. After lost host events, states are unknown until the next event tells.
  void update(std::span<const Event> events);
  // Ends the open intervals at the last host event.
  void finish();

 private:
  struct Vcpu {
    VcpuInterval open;
    bool known = false;
    uint32_t cpu = 0;
    Nanos woken_early = -kNever;  // The last waking that came while it still ran.
    // It left its CPU to sleep just after such a waking, so it may be asleep or runnable. Its intervals are
    // held back until it runs, which confirms them, or is woken again, which makes them one sleep.
    bool may_sleep = false;
    std::vector<VcpuInterval> held_back;
  };

  Vcpu* vcpu_of(Tid thread);
  void enter(Vcpu& vcpu, VcpuState state, Nanos time, Tid preempted_by = kNoTid);
  void close(Vcpu& vcpu, Nanos time);
  void confirm_preemption(Vcpu& vcpu);
  static void forget(Vcpu& vcpu);
  void on_switch(const Event& event, const EventRole::Switch& fields);
  void on_waking(const Event& event, Tid woken, uint32_t target_cpu);
  void on_entry_or_exit(const Event& event, const EventRole& role);

  const Catalog& catalog_;
  std::function<void(const VcpuInterval&)> on_interval_;
  EventRoles roles_{catalog_};
  size_t vcpus_seen_ = 0;
  std::unordered_map<Tid, Vcpu> vcpus_;
  std::unordered_map<uint32_t, Tid> running_;  // By host CPU.
  Nanos last_time_{};
};

}  // namespace hvtrace
