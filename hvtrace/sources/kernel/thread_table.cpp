#include "sources/kernel/thread_table.hpp"

#include "base/files.hpp"
#include "base/text.hpp"

namespace hvtrace {

void ThreadTable::scan_all() {
  recent_.fill({});
  find(Tid{0});
  for (const std::string& process : list_folder("/proc")) {
    const auto pid = parse_integer<int32_t>(process);
    if (!pid) continue;
    const std::string tasks = "/proc/" + process + "/task/";
    for (const std::string& task : list_folder(tasks)) {
      const Tid tid{parse_integer<int32_t>(task).value_or(0)};
      bool is_new = false;
      news_.push_back({tid, Pid{*pid}, read_line(tasks + task + "/comm")});
      entry(tid, is_new) = {news_.back()};
    }
  }
}

ThreadTable::Known& ThreadTable::entry(Tid tid, bool& is_new) {
  if (const auto found = young_.find(tid); found != young_.end()) return found->second;
  auto earlier = old_.extract(tid);
  if (young_.size() == kGeneration) {
    old_ = std::exchange(young_, {});
    recent_.fill({});
  }
  is_new = earlier.empty();
  return young_[tid] = is_new ? Known{{tid, kNoPid, {}}} : std::move(earlier.mapped());
}

ThreadTable::Known& ThreadTable::find(Tid tid) {
  bool is_new = false;
  Known& known = entry(tid, is_new);
  if (!is_new) return known;
  const std::string folder = "/proc/" + std::to_string(raw(tid));
  const std::string status = read_file(folder + "/status").value_or("");
  if (const auto pid = parse_integer<int32_t>(word_after(status, "Tgid:"))) {
    known.thread = {tid, Pid{*pid}, read_line(folder + "/comm")};
  } else if (tid == Tid{0}) {
    known.thread = {tid, Pid{0}, "swapper"};
  }
  if (known.thread.pid != kNoPid) news_.push_back(known.thread);
  return known;
}

void ThreadTable::created(Ticks when, Tid tid, Tid creator, bool same_process, std::string_view name) {
  Pid pid = same_process ? find(creator).thread.pid : Pid{raw(tid)};
  // A creator that is not known yet has just been forked, on a CPU that is read later.
  if (pid == kNoPid) pid = Pid{raw(creator)};
  bool is_new = false;
  Known& known = entry(tid, is_new);
  if (when >= known.named_at) known = {{tid, pid, std::string(name)}, when};
  known.thread.pid = pid;
  news_.push_back(known.thread);
  recent(tid) = {};
}

void ThreadTable::renamed(Ticks when, Tid tid, std::string_view name) {
  Known& known = find(tid);
  if (when < known.named_at) return;
  known.thread.name = name;
  known.named_at = when;
  news_.push_back(known.thread);
}

}  // namespace hvtrace
