#include "kernel/thread_table.hpp"

#include "base/files.hpp"
#include "base/text.hpp"

namespace hvtrace {

void ThreadTable::scan_all() {
  threads_[Tid{0}] = {{Tid{0}, Pid{0}, "swapper"}};
  news_.push_back(threads_[Tid{0}].thread);
  for (const std::string& process : list_folder("/proc")) {
    const auto pid = parse_integer<int32_t>(process);
    if (!pid) continue;
    const std::string tasks = "/proc/" + process + "/task/";
    for (const std::string& task : list_folder(tasks)) {
      const Tid tid{parse_integer<int32_t>(task).value_or(0)};
      news_.push_back({tid, Pid{*pid}, read_line(tasks + task + "/comm")});
      threads_[tid] = {news_.back()};
    }
  }
}

ThreadTable::Known& ThreadTable::find(Tid tid) {
  const auto [entry, is_new] = threads_.try_emplace(tid, Known{{tid, kNoPid, {}}});
  if (is_new) {
    const std::string folder = "/proc/" + std::to_string(raw(tid));
    const std::string status = read_file(folder + "/status").value_or("");
    if (const auto pid = parse_integer<int32_t>(word_after(status, "Tgid:"))) {
      entry->second.thread = {tid, Pid{*pid}, read_line(folder + "/comm")};
      news_.push_back(entry->second.thread);
    }
  }
  return entry->second;
}

void ThreadTable::created(Ticks when, Tid tid, Tid creator, bool same_process, std::string_view name) {
  Pid pid{raw(tid)};
  if (same_process) {
    // A creator that is not known yet has just been forked, on a CPU that is read later.
    pid = find(creator).thread.pid != kNoPid ? find(creator).thread.pid : Pid{raw(creator)};
  }
  Known& known = threads_[tid];
  if (when >= known.named_at) known = {{tid, pid, std::string(name)}, when};
  known.thread.pid = pid;
  news_.push_back(known.thread);
}

void ThreadTable::renamed(Ticks when, Tid tid, std::string_view name) {
  Known& known = find(tid);
  if (when < known.named_at) return;
  known.thread.name = name;
  known.named_at = when;
  news_.push_back(known.thread);
}

}  // namespace hvtrace
