// The files behind a hypervisor's disks. These calls may block.
#pragma once

#include "sources/facts/vm_facts.hpp"

namespace hvtrace {

// A hypervisor's further disks are left out.
inline constexpr size_t kMaxVmDisks = 256;

// Those of QEMU's options -drive, with the limits that they were given there.
std::vector<VmDisk> disks_in_arguments(const std::vector<std::string_view>& arguments);
std::vector<VmDisk> disks_in_command_line(Pid process);

// Makes each backing file's path absolute, as `process` meant it, and finds its disk.
std::vector<VmDisk> with_host_disks(std::vector<VmDisk> disks, Pid process);

}  // namespace hvtrace
