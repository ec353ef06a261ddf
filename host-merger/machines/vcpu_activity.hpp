// When each guest's vCPUs ran, from the host's KVM records as they are collected. A guest makes its own
// records only then, which tells on which side of a pause they lie, and sharpens a clock that is only
// measured.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <unordered_map>

#include "wire/messages.hpp"

namespace hvtrace {

// A reading of a guest's clock, made on one of its CPUs.
struct CpuReading {
  uint32_t cpu;
  Nanos time;
};

// What to add to a guest's time to get the host's.
struct Offsets {
  Nanos least;
  Nanos most;
};

class VcpuActivity {
 public:
  void watch(MachineId machine, uint32_t index, Tid thread) { vcpus_by_thread_[thread] = {machine, index}; }
  void forget(MachineId machine);
  // Takes every report of the host's collector.
  void observe(const wire::Report& report);
  bool has_run(MachineId machine) const {
    return last_exits_.contains(machine) && !last_exits_.at(machine).empty();
  }

  // The last exit before the longest stretch since `since` in which no vCPU ran, if that was a standstill.
  // Forgets what is older than `since`.
  std::optional<Nanos> find_standstill(MachineId machine, Nanos since);

  // The offsets among `allowed` that put the most readings between an entry and an exit of their vCPU.
  // Nothing if those are too few to go by.
  std::optional<Offsets> fit(MachineId machine, std::span<const CpuReading> readings, Offsets allowed);

 private:
  using Vcpu = std::pair<MachineId, uint32_t>;
  struct Crossing {
    Nanos time;
    bool enters;
  };

  std::optional<LocalSourceId> kernel_;
  std::optional<LocalSchemaId> entry_;
  std::optional<LocalSchemaId> exit_;
  Nanos last_loss_{};
  std::unordered_map<Tid, Vcpu> vcpus_by_thread_;
  // CPUs are collected one after another, so records come out of order. This has the last exit in each slot
  // of time.
  std::map<MachineId, std::map<int64_t, Nanos>> last_exits_;
  std::map<Vcpu, std::deque<Crossing>> crossings_;  // The newest.
};

}  // namespace hvtrace
