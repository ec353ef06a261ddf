// When each guest's vCPUs last ran, from the host's kvm_exit records as they are collected. A guest's clock
// misses a pause; this tells to the cycle which of its records came before it.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "wire/messages.hpp"

namespace hvtrace {

class VcpuActivity {
 public:
  void watch(MachineId machine, Tid thread) { machines_by_thread_[thread] = machine; }
  // Takes every report of the host's collector.
  void observe(const wire::Report& report);

  // The last exit before the longest stretch since `since` in which no vCPU ran, if that was a standstill.
  // Forgets what is older than `since`.
  std::optional<Nanos> find_standstill(MachineId machine, Nanos since);

 private:
  std::optional<LocalSourceId> kernel_;
  std::optional<LocalSchemaId> exit_;
  Nanos last_loss_{};
  std::unordered_map<Tid, MachineId> machines_by_thread_;
  // The last exit in each slot of time. CPUs are collected one after another, so exits come out of order.
  std::map<MachineId, std::map<int64_t, Nanos>> last_exits_;
};

}  // namespace hvtrace
