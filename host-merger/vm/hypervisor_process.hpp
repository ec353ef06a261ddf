// What /proc and KVM's debugfs tell of a hypervisor's process.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "machines/guest_clock.hpp"

namespace hvtrace {

std::vector<Pid> list_processes();

// The processes whose arguments, in order, satisfy `matches`.
std::vector<Pid> find_processes(const std::function<bool(const std::vector<std::string_view>&)>& matches);

// What each descriptor leads to, by its number. Empty if they are closed to us.
std::map<int, std::string> descriptors_of(Pid process);

// On the continuous clock, rounded down. It serves for a thread too.
std::optional<Nanos> start_time_of(Pid process);

bool uses_kvm(Pid process);

// In the order of their ids, which may have gaps. Empty if the threads cannot be told apart.
std::vector<Tid> find_vcpu_threads(Pid process);

// Our ids for the threads that `process` itself knows by `ids`; they differ if it runs in a container. Each
// thread comes once, and ids that are not of its threads are left out.
std::vector<Tid> threads_known_as(Pid process, const std::vector<Tid>& ids);

// Under libvirt this is the domain's cgroup, below which the emulator and each vCPU have their own.
std::string cgroup_of_hypervisor(Pid process);

// Those of its threads that are `wanted`.
std::vector<ThreadName> read_threads(Pid process, const std::function<bool(Tid)>& wanted);

// One folder a vCPU, in the same order. Empty without root or debugfs.
std::vector<std::string> find_vcpu_debug_folders(Pid process);

// Empty where the host's own counter cannot be trusted across its CPUs.
std::vector<TscRule> read_tsc_rules(const std::vector<std::string>& vcpu_folders);

}  // namespace hvtrace
