// The one tracker of vCPU states: what each virtual CPU was doing, from the host's scheduler and KVM events.
//
//             exit                 sleeps
//   in guest ------> hypervisor ---------> blocked ---+
//      |  ^             |  ^                          | is woken
//      |  +--- entry ---+  +--- runs --- preempted <--+
//      |                                 or throttled |
//      +--- halt ---> idle: polls, then sleeps -------+
//
// A thread can also be preempted wherever it runs. An emulated vCPU has no exits, so its guest's scheduler
// says whether a sleep is idle or blocked. Either is paused while the VM is.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "model/event_roles.hpp"
#include "model/vcpu_queue.hpp"

namespace hvtrace {

class VcpuTracker {
 public:
  // `on_interval` gets each vCPU's intervals in order, up to 2.5 s after their ends. The caller keeps the
  // catalog current.
  VcpuTracker(const Catalog& catalog, VcpuQueue::Output on_interval)
      : catalog_(catalog), on_interval_(std::move(on_interval)) {}
  VcpuTracker(const VcpuTracker&) = delete;
  VcpuTracker& operator=(const VcpuTracker&) = delete;

  // Takes the whole ordered stream. After lost host events, states are unknown until the next event tells.
  void update(std::span<const Event> events);
  // For a live stream: passes on the parts of long intervals that lie before the last host event.
  void catch_up();
  // Ends the open intervals at the last host event.
  void finish();

 private:
  // Why a vCPU that looks preempted may have been idle.
  enum class Doubt : uint8_t {
    kNone,
    kMaySleep,     // It left its CPU to sleep, just after a waking. A second waking shows that it did sleep.
    kMayBeHalted,  // It was preempted as it polled. If it next sleeps, nothing had come for it.
  };

  struct Vcpu {
    explicit Vcpu(const VcpuQueue::Output& output) : queue(output) {}

    VcpuInterval open;
    bool known = false;
    bool on_cpu = false;
    bool exited = false;  // It is out of the guest, by an exit that was seen.
    bool halted = false;  // That exit was a halt.
    bool paused = false;
    uint32_t cpu = 0;
    Nanos woken_early = -kNever;  // The last waking that came while it still ran.
    Nanos busy_since = kNever;    // Since when its guest has run threads on it, at the latest.
    Doubt doubt = Doubt::kNone;
    std::vector<VcpuInterval> waiting;  // Those of a wait that has not been settled yet.
    VcpuQueue queue;
  };

  struct Host {
    bool runs_vcpus = false;
    Nanos last_time{};
    std::unordered_map<uint32_t, Tid> running{};                // By CPU.
    std::map<std::string, QuotaSample, std::less<>> samples{};  // The latest, of the cgroups that hold vCPUs.
  };

  using HostThread = std::pair<MachineId, Tid>;

  void follow_catalog(Nanos time);
  bool is_host(MachineId machine) const {
    return raw(machine) < hosts_.size() && hosts_[raw(machine)].runs_vcpus;
  }
  Vcpu* vcpu_of(const HostThread& thread);
  void retire(const HostThread& thread, Nanos time);
  static void enter(Vcpu& vcpu, VcpuState state, Nanos time, Tid preempted_by = kNoTid);
  static void close(Vcpu& vcpu, Nanos time);
  static void settle(Vcpu& vcpu, Nanos time);
  static void turn_idle(Vcpu& vcpu);
  static void forget(Vcpu& vcpu, Nanos time);
  static void begin_running(Vcpu& vcpu, uint32_t cpu, Nanos time);
  static void stop_running(Vcpu& vcpu, const Event& event, const EventRole::Switch& fields);
  Tid running_on(const CpuKey& cpu) const;
  void on_host_event(const Event& event, const EventRole& role, const CpuKey& cpu);
  void on_switch(const Event& event, const EventRole::Switch& fields, const CpuKey& place);
  void on_waking(const Event& event, const EventRole::Waking& fields, MachineId host);
  void on_entry_or_exit(const Event& event, const EventRole& role, MachineId host);
  void on_guest_event(const Event& event, const EventRole& role, const CpuKey& cpu);
  void on_fact(const Event& event, const EventRole& role);

  const Catalog& catalog_;
  VcpuQueue::Output on_interval_;
  EventRoles roles_{catalog_};
  size_t vcpus_seen_ = 0;
  std::multimap<Nanos, VcpuInfo> upcoming_;  // By their starts.
  std::map<HostThread, Vcpu> vcpus_;
  std::map<CpuKey, HostThread> threads_;  // The thread that last ran as each vCPU.
  std::vector<Host> hosts_{{true}};       // By machine.
};

}  // namespace hvtrace
