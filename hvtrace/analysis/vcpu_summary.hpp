// Where each virtual CPU's time went, who took it, and whether the guest's records agree.
#pragma once

#include <array>
#include <deque>
#include <map>

#include "model/distribution.hpp"
#include "model/event_roles.hpp"
#include "model/vcpu_states.hpp"

namespace hvtrace::analysis {

// Indexed by basic_state().
using StateTimes = std::array<Nanos, 4>;

class VcpuSummary {
 public:
  static constexpr size_t kTimeSlots = 160;

  // A process, or a thread whose process is not known. Id 0 is a machine's idle task.
  struct Thief {
    std::string name;
    Nanos stolen{};
    uint64_t times = 0;
  };
  using ThiefKey = std::pair<MachineId, int32_t>;
  struct Exits {
    Nanos total{};
    Distribution lengths;
  };
  // A guest's record is checked if the host knew its vCPU's state at that time.
  struct Agreement {
    uint64_t checked = 0;
    uint64_t outside = 0;
    uint64_t beyond_bound = 0;  // Further outside than its error bound allows.
    Nanos worst{};
  };
  struct Vcpu {
    StateTimes times{};
    Nanos blocked{};    // A part of the time in the hypervisor,
    Nanos throttled{};  // of the preempted time,
    Nanos paused{};     // and of the idle time.
    std::vector<StateTimes> slots = std::vector<StateTimes>(kTimeSlots);  // Equal parts of the stream.
    std::map<ThiefKey, Thief> thieves;
    Agreement agreement;
    // Times and bounds of records that wait for the next interval in the guest.
    std::deque<std::pair<Nanos, Nanos>> unchecked;
    Nanos known_since = kNever;
    Nanos known_until = -kNever;
    Nanos left_guest = -kNever;
    Exits* exit = nullptr;  // The one that it is in.
    Nanos exit_length{};
  };

  // `whole` is the catalog of the entire trace; `catalog` follows the stream, which runs from `start` to
  // `end`.
  VcpuSummary(const Catalog& whole, const Catalog& catalog, Nanos start, Nanos end);

  void add(const Event& event, const EventRole& role);
  void finish();

  const std::map<CpuKey, Vcpu>& vcpus() const { return vcpus_; }
  const std::map<std::pair<MachineId, std::string>, Exits>& exits() const { return exits_; }

 private:
  struct Turn {
    Nanos start;
    Tid thread;
  };

  void add_interval(const VcpuInterval& interval);
  void add_time(Vcpu& vcpu, VcpuState state, Nanos start, Nanos end) const;
  void blame(Vcpu& vcpu, const VcpuInterval& interval);
  void charge(Vcpu& vcpu, MachineId machine, Tid thread, Nanos stolen);
  void end_exit(Vcpu& vcpu);
  static void check(Vcpu& vcpu, Nanos entered, Nanos until);

  const Catalog& catalog_;
  Nanos start_;
  Nanos slot_length_;
  bool has_kvm_events_;
  VcpuTracker tracker_;
  std::map<CpuKey, Vcpu> vcpus_;
  std::map<std::pair<MachineId, std::string>, Exits> exits_;
  std::map<CpuKey, std::deque<Turn>> turns_;         // The latest, on each guest's CPUs.
  std::unordered_map<uint64_t, std::string> comms_;  // By thread, as the scheduler's events name them.
  SampleBudget budget_;
};

}  // namespace hvtrace::analysis
