// What the host knows of a VM from outside it.
#pragma once

#include "record/definitions.hpp"

namespace hvtrace {

// For each second. 0 is no limit.
struct DiskLimit {
  uint64_t total = 0;
  uint64_t read = 0;
  uint64_t write = 0;

  bool operator==(const DiskLimit&) const = default;
};

struct VmDisk {
  std::string name;
  std::string backing;
  DiskId host_disk{};
  DiskLimit requests{};
  DiskLimit bytes{};

  bool operator==(const VmDisk&) const = default;
};

struct VmDescription {
  Pid process = kNoPid;
  std::string cgroup{};
  std::string manager{};
  std::vector<VmDisk> disks{};
  std::vector<Tid> vcpus{};

  bool operator==(const VmDescription&) const = default;
};

// Each VM's facts are a source of the host with this name before the VM's, so that a session can be shown
// those of its own VMs alone.
inline constexpr std::string_view kVmSourcePrefix = "vm ";

// The VM whose facts the source has, if it is such a source.
inline std::optional<std::string> vm_described_by(const SourceInfo& source) {
  if (source.machine != kHostMachine || source.role != SourceRole::kDevice || source.user != kNoUid ||
      !source.name.starts_with(kVmSourcePrefix))
    return std::nullopt;
  return source.name.substr(kVmSourcePrefix.size());
}

}  // namespace hvtrace
