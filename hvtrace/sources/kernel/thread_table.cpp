#include "sources/kernel/thread_table.hpp"

#include <sched.h>

#include <algorithm>

#include "base/files.hpp"
#include "base/machine_clock.hpp"
#include "base/processes.hpp"
#include "base/text.hpp"

namespace hvtrace {
namespace {

constexpr size_t kKeptCreations = 512;
// CLONE_INTO_CGROUP, which older headers lack. No event says which cgroup.
constexpr uint64_t kCloneIntoCgroup = uint64_t{1} << 33;

std::string tasks_folder_of(int32_t process) { return "/proc/" + std::to_string(process) + "/task/"; }

}  // namespace

bool ThreadTable::follows(std::string_view event) {
  return event == "task:task_newtask" || event == "task:task_rename" || event == "cgroup:cgroup_attach_task";
}

void ThreadTable::scan_all() {
  recent_.fill({});
  find(Tid{0});
  for (const std::string& process : list_folder("/proc")) {
    const auto pid = parse_integer<int32_t>(process);
    const std::optional<Lineage> leader = pid ? lineage_of(Tid{*pid}) : std::nullopt;
    if (!leader) continue;
    const std::string tasks = tasks_folder_of(*pid);
    for (const std::string& task : list_folder(tasks)) {
      const Tid tid{parse_integer<int32_t>(task).value_or(0)};
      bool is_new = false;
      // A thread can have a cgroup of its own, as each vCPU has under libvirt.
      news_.push_back({tid, Pid{*pid}, read_line(tasks + task + "/comm"), leader->parent,
                       raw(tid) == *pid ? leader->cgroup : cpu_cgroup_of(tid).path});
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
  if (tid == Tid{0}) {
    known.thread = {tid, Pid{0}, "swapper"};
  } else if (std::optional<Lineage> lineage = lineage_of(tid)) {
    known.thread = {tid, lineage->process, read_line("/proc/" + std::to_string(raw(tid)) + "/comm"),
                    lineage->parent, std::move(lineage->cgroup)};
  }
  if (known.thread.pid != kNoPid) news_.push_back(known.thread);
  return known;
}

void ThreadTable::learn(const Schema& schema, std::span<const Value> values, Ticks when, Tid running) {
  const auto number = [&](std::string_view field) {
    const auto index = schema.find(field);
    return index ? std::optional(values[*index].slot) : std::nullopt;
  };
  const auto text = [&](std::string_view field) {
    const auto index = schema.find(field);
    const bool has_it = index && values[*index].bytes != nullptr;
    return has_it ? std::string_view(values[*index].bytes, values[*index].slot) : std::string_view();
  };
  const Tid subject{static_cast<int32_t>(number("pid").value_or(raw(running)))};
  if (const auto flags = number("clone_flags")) {
    created(when, subject, running, *flags, text("comm"));
  } else if (const auto hierarchy = number("dst_root")) {
    moved(when, subject, static_cast<uint32_t>(*hierarchy), text("dst_path"));
  } else if (schema.find("newcomm") && schema.find("pid")) {
    renamed(when, subject, text("newcomm"));
  } else if (schema.find("newcomm")) {
    renamed_one(when, running, text("oldcomm"), text("newcomm"));
  }
}

bool ThreadTable::inherit(const Creation& creation) {
  ThreadName creator = find(creation.creator).thread;
  // A creator that is not known has just been made, on a CPU that is read later.
  if (creator.pid == kNoPid) creator.pid = Pid{raw(creation.creator)};
  bool is_new = false;
  Known& known = entry(creation.tid, is_new);
  const Pid pid = (creation.clone_flags & CLONE_THREAD) != 0 ? creator.pid : Pid{raw(creation.tid)};
  const Pid parent =
      (creation.clone_flags & (CLONE_THREAD | CLONE_PARENT)) != 0 ? creator.parent : creator.pid;
  bool changed = std::exchange(known.thread.pid, pid) != pid;
  changed |= std::exchange(known.thread.parent, parent) != parent;
  if (creation.when > known.moved_at && known.thread.cgroup != creator.cgroup) {
    known.thread.cgroup = std::move(creator.cgroup);
    changed = true;
  }
  recent(creation.tid) = {};
  return changed;
}

// Each step down is to a later time, so it ends even if ids were used again.
void ThreadTable::pass_down(Tid creator, Ticks since) {
  for (const Creation& creation : creations_) {
    if (creation.creator != creator || creation.when <= since || !inherit(creation)) continue;
    news_.push_back(find(creation.tid).thread);
    pass_down(creation.tid, creation.when);
  }
}

void ThreadTable::created(Ticks when, Tid tid, Tid creator, uint64_t clone_flags, std::string_view name) {
  bool is_new = false;
  Known& known = entry(tid, is_new);
  if (when >= known.named_at) {
    known.thread.name = name;
    known.named_at = when;
  }
  if ((clone_flags & kCloneIntoCgroup) != 0 && when > known.moved_at) {
    known.thread.cgroup = cpu_cgroup_of(tid).path;
    known.moved_at = when;
  }
  if (creations_.size() == kKeptCreations) creations_.pop_front();
  inherit(creations_.emplace_back(Creation{when, tid, creator, clone_flags}));
  news_.push_back(find(tid).thread);
  if (!is_new) pass_down(tid, when);
}

void ThreadTable::renamed(Ticks when, Tid tid, std::string_view name) {
  Known& known = find(tid);
  if (when < known.named_at) return;
  known.thread.name = name;
  known.named_at = when;
  news_.push_back(known.thread);
}

// A new thread has its creator's name, so the old name does not tell which of the two was renamed.
void ThreadTable::renamed_one(Ticks when, Tid running, std::string_view before, std::string_view after) {
  if (when < find(running).read_at) return;
  const ThreadName thread = find(running).thread;
  const std::string present = read_line("/proc/" + std::to_string(raw(running)) + "/comm");
  const auto may_be_the_one = [&](const Creation& creation) {
    return creation.creator == running && (creation.clone_flags & CLONE_THREAD) != 0 &&
           creation.when < when && find(creation.tid).thread.name == before;
  };
  // Of a thread that has ended, only the events tell.
  const bool itself =
      !present.empty() ? thread.name == before && present == after
                       : (thread.name == before || thread.pid == kNoPid || raw(thread.pid) == raw(running)) &&
                             std::none_of(creations_.begin(), creations_.end(), may_be_the_one);
  if (itself) return renamed(when, running, after);
  if (thread.pid != kNoPid) read_names(thread.pid);
}

// What it reads is newer than every event so far, so a burst of renames takes one reading.
void ThreadTable::read_names(Pid process) {
  const Ticks now = as_ticks(continuous_now());
  const std::string tasks = tasks_folder_of(raw(process));
  for (const std::string& task : list_folder(tasks)) {
    const std::string name = read_line(tasks + task + "/comm");
    if (name.empty()) continue;
    Known& known = find(Tid{parse_integer<int32_t>(task).value_or(0)});
    known.named_at = known.read_at = now;
    if (std::exchange(known.thread.name, name) != name) news_.push_back(known.thread);
  }
}

void ThreadTable::place(Ticks when, Tid tid, std::string_view cgroup) {
  Known& known = find(tid);
  if (when < known.moved_at || cgroup.empty()) return;
  known.moved_at = when;
  if (known.thread.cgroup != cgroup) {
    known.thread.cgroup = cgroup;
    if (!known.thread.withdrawn()) news_.push_back(known.thread);
  }
  pass_down(tid, when);
}

// The event's path is from the root of the first cgroup namespace, and /proc's from that of ours. So the
// event's serves only for a thread that has ended, or is ending and so appears to be in the root.
void ThreadTable::moved(Ticks when, Tid tid, uint32_t hierarchy, std::string_view cgroup) {
  CpuCgroup now = cpu_cgroup_of(tid);
  if (now.path.empty()) now.hierarchy = cpu_cgroup_of(Tid{::getpid()}).hierarchy;
  if (hierarchy != now.hierarchy) return;
  const bool may_have_ended = now.path.empty() || (now.path == "/" && hierarchy != 0);
  place(when, tid, may_have_ended ? cgroup.substr(0, kMaxCgroupPathBytes) : now.path);
  if (raw(find(tid).thread.pid) != raw(tid)) return;
  for (const std::string& task : list_folder(tasks_folder_of(raw(tid)))) {
    const Tid other{parse_integer<int32_t>(task).value_or(raw(tid))};
    if (other != tid) place(when, other, cpu_cgroup_of(other).path);
  }
}

}  // namespace hvtrace
