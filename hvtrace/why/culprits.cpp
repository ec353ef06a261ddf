#include "why/culprits.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "model/block_stream.hpp"
#include "model/vm_facts.hpp"

namespace hvtrace::why {

Culprits::Culprits(const Timeline& timeline) : timeline_(timeline), catalog_(timeline.catalog) {
  for (const VcpuInfo& info : catalog_.vcpus()) {
    has_other_hosts_ |= info.host != kHostMachine;
    if (info.from > timeline.window.end || info.host != kHostMachine) continue;
    vcpus_[info.thread] = &info;
    by_cpu_.emplace(CpuKey{info.machine, info.index}, &info);
    if (const Pid process = pid({kHostMachine, info.thread}); process != kNoPid)
      hypervisors_[process] = info.machine;
  }
}

std::string Culprits::thread_name(const ThreadRef& thread) const {
  const ThreadName* known = catalog_.thread(thread.machine, thread.tid);
  if (known != nullptr && !known->name.empty()) return known->name;
  const std::string& scheduled = timeline_.thread(thread).name;
  return scheduled.empty() ? "thread" : scheduled;
}

Pid Culprits::pid(const ThreadRef& thread) const {
  const ThreadName* known = catalog_.thread(thread.machine, thread.tid);
  return known != nullptr ? known->pid : kNoPid;
}

NamedThread Culprits::named(const ThreadRef& thread) const {
  return {machine_name(thread.machine), thread_name(thread), pid(thread), thread.tid};
}

std::string Culprits::program(const ThreadRef& thread) const {
  const ThreadName* process = catalog_.thread(thread.machine, Tid{raw(pid(thread))});
  return process != nullptr && !process->name.empty() ? process->name : thread_name(thread);
}

std::string Culprits::disk_name(MachineId machine, DiskId disk) const {
  return hvtrace::disk_name(catalog_.machine(machine), disk);
}

bool Culprits::is_relay(const ThreadRef& thread) const {
  const std::string name = thread_name(thread);
  return name.starts_with("kworker/") || name.starts_with("ksoftirqd/") || name.starts_with("irq/");
}

bool Culprits::is_kernel_thread(const ThreadRef& thread) const {
  constexpr Pid kKthreadd{2};
  const ThreadName* known = catalog_.thread(thread.machine, thread.tid);
  return is_relay(thread) || (known != nullptr && known->parent == kKthreadd);
}

bool Culprits::is_hvtrace(const ThreadRef& thread) const {
  const std::string name = program(thread);
  return name == "hvtrace" || name == "hvtrace-agent" || name == "hvtrace-dsp";
}

bool Culprits::is_observer(const ThreadRef& thread) const {
  const std::string name = program(thread);
  return name == "libvirtd" || name == "virtqemud" || is_hvtrace(thread);
}

const VcpuInfo* Culprits::vcpu_of(const ThreadRef& thread) const {
  const auto found = vcpus_.find(thread.tid);
  return thread.machine == kHostMachine && found != vcpus_.end() ? found->second : nullptr;
}

std::optional<MachineId> Culprits::vm_of(const ThreadRef& thread) const {
  if (thread.machine != kHostMachine) return std::nullopt;
  if (const VcpuInfo* info = vcpu_of(thread)) return info->machine;
  // Before Linux 6.4, a vhost worker is a process of its own, which is named after its owner.
  constexpr std::string_view kVhost = "vhost-";
  const std::string name = thread_name(thread);
  const auto owner =
      name.starts_with(kVhost) ? parse_integer<int32_t>(name.substr(kVhost.size())) : std::nullopt;
  const auto found = hypervisors_.find(owner ? Pid{*owner} : pid(thread));
  return found == hypervisors_.end() ? std::nullopt : std::optional(found->second);
}

bool Culprits::runs_elsewhere(MachineId vm, Nanos time) const {
  return has_other_hosts_ && host_of(catalog_, vm, time) != kHostMachine;
}

const VcpuInfo* Culprits::vcpu(MachineId machine, uint32_t index, Nanos time) const {
  if (runs_elsewhere(machine, time)) return nullptr;
  const VcpuInfo* best = nullptr;
  const auto [first, last] = by_cpu_.equal_range({machine, index});
  for (auto entry = first; entry != last; ++entry) {
    // Release 1.0 did not say when a VM got its new threads, but the old ones have no more records.
    const bool lives = !timeline_.thread({kHostMachine, entry->second->thread}).stretches.empty();
    if (best == nullptr || (entry->second->from <= time && lives)) best = entry->second;
  }
  return best;
}

std::string Culprits::hypervisor_name(MachineId vm) const {
  for (const auto& [process, machine] : hypervisors_) {
    const ThreadName* known = machine == vm ? catalog_.thread(kHostMachine, Tid{raw(process)}) : nullptr;
    if (known != nullptr)
      return known->name.starts_with("qemu") || known->name == "kvm" ? "QEMU" : known->name;
  }
  return "the hypervisor";
}

Blame Culprits::itself(Kind kind, const ThreadRef& thread, std::string detail) const {
  Blame blame{kind, machine_name(thread.machine), program(thread), "", std::move(detail)};
  if (is_hvtrace(thread)) {
    blame.group = "hvtrace itself";
  } else if (is_relay(thread)) {
    blame.group = "the kernel";
  } else {
    const Pid process = pid(thread);
    const std::string own = thread_name(thread);
    blame.member = own != blame.group
                       ? fmt::format(" (thread {} {})", own, raw(thread.tid))
                       : fmt::format(" {}", process != kNoPid ? raw(process) : raw(thread.tid));
  }
  return blame;
}

Blame Culprits::hypervisor(MachineId vm, std::string detail) const {
  return {Kind::kHypervisor, machine_name(kHostMachine), hypervisor_name(vm) + " of " + machine_name(vm), "",
          std::move(detail)};
}

Blame Culprits::rival(Kind kind, const ThreadRef& thread, const ThreadRef& victim, std::string detail) const {
  if (const auto vm = vm_of(thread))
    return {kind, machine_name(*vm), "VM " + machine_name(*vm), "", std::move(detail)};
  Blame blame = itself(kind, thread, std::move(detail));
  const ThreadName* own = catalog_.thread(thread.machine, thread.tid);
  const ThreadName* other = catalog_.thread(victim.machine, victim.tid);
  const bool apart =
      own != nullptr && own->cgroup.size() > 1 && (other == nullptr || other->cgroup != own->cgroup);
  if (apart && !blame.member.empty()) {
    blame.member = ", running " + std::exchange(blame.group, "cgroup " + own->cgroup);
  }
  return blame;
}

}  // namespace hvtrace::why
