// Each virtual CPU's time as an operator counts it: by state, by exit, and by who took it. The report, the
// tables and the metrics all add up these shares, and so agree.
#pragma once

#include <deque>

#include "model/vcpu_states.hpp"
#include "model/vm_processes.hpp"

namespace hvtrace {

// A process, or a thread whose process is not known. Id 0 is a machine's idle task.
struct Thief {
  MachineId machine{};
  int32_t id = 0;
  std::string_view name{};
  std::optional<MachineId> vm{};  // The VM that it runs in, or whose hypervisor it is.
};

// Valid during the call that gets it.
struct VcpuShare {
  const VcpuInfo& vcpu;
  VcpuState state;
  Nanos start;
  Nanos end;
  std::optional<Thief> thief{};    // For kPreempted, where that is known.
  std::string_view exit_reason{};  // Never for kInGuest or kPreempted.
  bool begins_exit = false;        // An exit has several shares if its thread was switched out meanwhile.
};

class VcpuShares {
 public:
  using Output = std::function<void(const VcpuShare&)>;

  // `catalog` follows the stream. `whole` is that of the entire trace, or `catalog` again for a live one.
  VcpuShares(const Catalog& whole, const Catalog& catalog, Output output);

  // Takes the whole ordered stream. Each vCPU's shares come out in order.
  void add(const Event& event, const EventRole& role);
  // These two are as in VcpuTracker.
  void catch_up() { tracker_.catch_up(); }
  void finish() { tracker_.finish(); }

  VmProcesses& processes() { return processes_; }

 private:
  struct Turn {
    Nanos start;
    Tid thread;
  };

  void add_interval(const VcpuInterval& interval);
  void add_preemption(const VcpuInterval& interval);
  Thief thief_of(MachineId machine, Tid thread, std::optional<MachineId> vm) const;

  const Catalog& whole_;
  const Catalog& catalog_;
  Output output_;
  size_t schemas_seen_ = 0;
  bool has_kvm_events_ = false;
  VcpuTracker tracker_;
  VmProcesses processes_{catalog_};
  std::map<CpuKey, std::deque<Turn>> turns_;         // The latest, on each guest's CPUs.
  std::map<CpuKey, std::string> exits_;              // The reason of the one that each vCPU is in.
  std::unordered_map<uint64_t, std::string> comms_;  // By thread, as the scheduler's events name them.
};

}  // namespace hvtrace
