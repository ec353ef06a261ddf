// What /proc and KVM's debugfs tell of a hypervisor's process.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "machines/guest_clock.hpp"

namespace hvtrace {

// The process whose arguments, in order, satisfy `matches`. kNoPid if there is none.
Pid find_process(const std::function<bool(const std::vector<std::string_view>&)>& matches);

// On the continuous clock, rounded down. It serves for a thread too.
std::optional<Nanos> start_time_of(Pid process);

bool uses_kvm(Pid process);

// In the order of their ids, which may have gaps. Empty if the threads cannot be told apart.
std::vector<Tid> find_vcpu_threads(Pid process);

// Under libvirt this is the domain's cgroup, below which the emulator and each vCPU have their own.
std::string cgroup_of_hypervisor(Pid process);

// Those of its threads that are `wanted`.
std::vector<ThreadName> read_threads(Pid process, const std::function<bool(Tid)>& wanted);

// One folder a vCPU, in the same order. Empty without root or debugfs.
std::vector<std::string> find_vcpu_debug_folders(Pid process);

// Empty where the host's own counter cannot be trusted across its CPUs.
std::vector<TscRule> read_tsc_rules(const std::vector<std::string>& vcpu_folders);

}  // namespace hvtrace
