#include "sources/kernel/own_threads.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/files.hpp"
#include "sources/kernel/pushdown.hpp"

namespace hvtrace {

bool is_system_call(std::string_view name) {
  return name.starts_with("raw_syscalls:") || name.starts_with("syscalls:");
}

std::vector<Pid> own_processes(std::vector<Pid> others, const std::vector<Pid>& chosen) {
  others.insert(others.begin(), Pid{::getpid()});
  std::erase_if(others,
                [&](Pid pid) { return std::find(chosen.begin(), chosen.end(), pid) != chosen.end(); });
  return others;
}

std::string filter_without(const std::vector<Pid>& processes) {
  std::string filter;
  for (const Pid pid : processes) {
    for (const std::string& thread : list_folder("/proc/" + std::to_string(raw(pid)) + "/task")) {
      // The other half is for a condition of the user's.
      if (filter.size() > kMaxFilterBytes / 2) return filter;
      filter += (filter.empty() ? "common_pid!=" : "&&common_pid!=") + thread;
    }
  }
  return filter;
}

}  // namespace hvtrace
