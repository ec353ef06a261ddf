#include "base/processes.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"

namespace hvtrace {

// Each line is NUMBER:CONTROLLERS:PATH.
CpuCgroup parse_cpu_cgroup(std::string_view text) {
  CpuCgroup found;
  for (const std::string_view line : split(text, "\n")) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    const auto number = parse_integer<uint32_t>(line.substr(0, first));
    if (!number || second == std::string_view::npos) continue;
    const auto controllers = split(line.substr(first + 1, second - first - 1), ",");
    const bool has_cpu = std::find(controllers.begin(), controllers.end(), "cpu") != controllers.end();
    if (has_cpu || *number == 0) found = {*number, std::string(line.substr(second + 1, kMaxCgroupPathBytes))};
    if (has_cpu) break;
  }
  return found;
}

CpuCgroup cpu_cgroup_of(Tid thread) {
  return parse_cpu_cgroup(read_file("/proc/" + std::to_string(raw(thread)) + "/cgroup").value_or(""));
}

std::optional<Lineage> lineage_of(Tid thread) {
  // Before the state, so that it is from a time when the thread was alive.
  std::string cgroup = cpu_cgroup_of(thread).path;
  const std::string status = read_file("/proc/" + std::to_string(raw(thread)) + "/status").value_or("");
  const auto process = parse_integer<int32_t>(word_after(status, "Tgid:"));
  const auto parent = parse_integer<int32_t>(word_after(status, "PPid:"));
  if (!process || !parent) return std::nullopt;
  const std::string_view state = word_after(status, "State:");
  const bool ended = state == "Z" || state == "X";
  return Lineage{Pid{*process}, Pid{*parent}, ended ? "" : std::move(cgroup), ended};
}

bool in_first_pid_namespace() {
  // The kernel gives the first namespace of each kind a fixed inode.
  constexpr ino_t kFirstPidNamespace = 0xEFFFFFFC;
  struct stat info {};
  return ::stat("/proc/self/ns/pid", &info) != 0 || info.st_ino == kFirstPidNamespace;
}

}  // namespace hvtrace
