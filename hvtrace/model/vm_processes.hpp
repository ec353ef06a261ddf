// Which threads of a host belong to which VM.
#pragma once

#include <map>

#include "model/event_roles.hpp"

namespace hvtrace {

// A thread's id goes to other threads once it has ended, so each answer is for one time.
class VmProcesses {
 public:
  // The catalog follows the stream.
  explicit VmProcesses(const Catalog& catalog) : catalog_(catalog) {}

  void update(const Event& event, const EventRole& role);
  // Null if the thread runs no vCPU. Valid until the catalog changes.
  const VcpuInfo* vcpu_of(MachineId host, Tid thread, Nanos time) const;
  // The VM whose hypervisor has the thread.
  std::optional<MachineId> vm_of(MachineId host, Tid thread, Nanos time);

 private:
  bool has_ended(size_t vcpu, Nanos time) const { return vcpu < ended_.size() && ended_[vcpu] < time; }

  const Catalog& catalog_;
  std::vector<Nanos> ended_;  // By the vCPU's place in the catalog.
  // The answers since `asked_at_`, by process.
  std::map<std::pair<MachineId, Pid>, std::optional<MachineId>> recent_;
  Nanos asked_at_ = -kNever;
};

}  // namespace hvtrace
