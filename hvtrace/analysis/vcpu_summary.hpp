// Where each virtual CPU's time went, who took it, and whether the guest's records agree.
#pragma once

#include <array>
#include <deque>
#include <map>

#include "model/distribution.hpp"
#include "model/vcpu_shares.hpp"

namespace hvtrace::analysis {

// Indexed by basic_state().
using StateTimes = std::array<Nanos, 4>;

class VcpuSummary {
 public:
  static constexpr size_t kTimeSlots = 160;

  struct Theft {
    std::string name;
    Nanos stolen{};
    uint64_t times = 0;
  };
  using ThiefKey = std::pair<MachineId, int32_t>;  // As in Thief.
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
    std::map<ThiefKey, Theft> thieves;
    Agreement agreement;
    // Times and bounds of records that wait for the next interval in the guest.
    std::deque<std::pair<Nanos, Nanos>> unchecked;
    Nanos known_since = kNever;
    Nanos known_until = -kNever;
    Nanos left_guest = -kNever;
    Exits* exit = nullptr;  // The latest.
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
  void add_share(const VcpuShare& share);
  void add_time(Vcpu& vcpu, VcpuState state, Nanos start, Nanos end) const;
  void end_exit(Vcpu& vcpu);
  static void check(Vcpu& vcpu, Nanos entered, Nanos until);

  const Catalog& catalog_;
  Nanos start_;
  Nanos slot_length_;
  VcpuShares shares_;
  std::map<CpuKey, Vcpu> vcpus_;
  std::map<std::pair<MachineId, std::string>, Exits> exits_;
  SampleBudget budget_;
};

}  // namespace hvtrace::analysis
