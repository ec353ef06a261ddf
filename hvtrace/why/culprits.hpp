// Who a thread is, and how an operator would name it.
#pragma once

#include "why/account.hpp"
#include "why/timeline.hpp"

namespace hvtrace::why {

class Culprits {
 public:
  explicit Culprits(const Timeline& timeline);

  const std::string& machine_name(MachineId machine) const { return catalog_.machine(machine).name; }
  NamedThread named(const ThreadRef& thread) const;
  // The name of its process.
  std::string program(const ThreadRef& thread) const;
  Pid pid(const ThreadRef& thread) const;
  // "vda", or its numbers if the trace has no name for it.
  std::string disk_name(MachineId machine, DiskId disk) const;

  // A kernel thread that only passes on the work of an interrupt or of another thread.
  bool is_relay(const ThreadRef& thread) const;
  bool is_kernel_thread(const ThreadRef& thread) const;
  bool is_kswapd(const ThreadRef& thread) const { return thread_name(thread).starts_with("kswapd"); }
  bool is_hvtrace(const ThreadRef& thread) const;
  // hvtrace, or the libvirt daemon that it asks: their wake-ups of a hypervisor serve no request.
  bool is_observer(const ThreadRef& thread) const;

  // For a host thread: the VM whose hypervisor it belongs to, and the vCPU that it runs.
  std::optional<MachineId> vm_of(const ThreadRef& thread) const;
  const VcpuInfo* vcpu_of(const ThreadRef& thread) const;
  // In a merged trace: whether the VM is on a host other than the first, whose threads are not followed.
  bool runs_elsewhere(MachineId vm, Nanos time) const;
  // Null if no thread is known to run that CPU of a guest.
  const VcpuInfo* vcpu(MachineId machine, uint32_t index, Nanos time) const;
  // "QEMU", or the name of another hypervisor's program.
  std::string hypervisor_name(MachineId vm) const;

  // The thread itself, by its program and pid.
  Blame itself(Kind kind, const ThreadRef& thread, std::string detail) const;
  // A thread that took something from `victim`: by VM, else by cgroup, else by program.
  Blame rival(Kind kind, const ThreadRef& thread, const ThreadRef& victim, std::string detail) const;
  Blame hypervisor(MachineId vm, std::string detail) const;

 private:
  std::string thread_name(const ThreadRef& thread) const;

  const Timeline& timeline_;
  const Catalog& catalog_;
  bool has_other_hosts_ = false;
  std::map<Pid, MachineId> hypervisors_;
  std::map<Tid, const VcpuInfo*> vcpus_;
  std::multimap<CpuKey, const VcpuInfo*> by_cpu_;  // In the order of their definitions.
};

}  // namespace hvtrace::why
