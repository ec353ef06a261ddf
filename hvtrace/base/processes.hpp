// What /proc tells of a thread. A process is asked about by its first thread.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/units.hpp"

namespace hvtrace {

// Longer paths are cut, alike in threads' names and in the records of quotas.
inline constexpr size_t kMaxCgroupPathBytes = 256;

// A place in the hierarchy that has the CPU controller: one of version 1 if there is such, else version 2's.
struct CpuCgroup {
  uint32_t hierarchy = 0;  // The kernel's number for it, which is 0 for version 2.
  std::string path{};      // Empty if unknown.
};

// From the text of /proc/TID/cgroup.
CpuCgroup parse_cpu_cgroup(std::string_view text);
// Version 1 puts a thread that has ended in the root, whatever its cgroup was.
CpuCgroup cpu_cgroup_of(Tid thread);

struct Lineage {
  Pid process = kNoPid;
  Pid parent = kNoPid;
  std::string cgroup{};  // Empty if the thread has ended.
  bool ended = false;
};

// Nothing if there is no such thread.
std::optional<Lineage> lineage_of(Tid thread);

// The kernel's events and KVM's folders in debugfs have the ids of the first pid namespace. In any other,
// /proc has different ones.
bool in_first_pid_namespace();

}  // namespace hvtrace
