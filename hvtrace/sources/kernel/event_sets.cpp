#include "sources/kernel/event_sets.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/text.hpp"
#include "record/facts.hpp"
#include "sources/kernel/probe_spec.hpp"

namespace hvtrace {
namespace {

constexpr std::array kDefaultSet{
    "sched:sched_switch",
    "sched:sched_waking",
    "sched:sched_wakeup_new",
    "sched:sched_migrate_task",
    "sched:sched_process_exec",
    "sched:sched_process_exit",
    "task:task_newtask",
    "task:task_rename",
    "irq:irq_handler_entry",
    "irq:irq_handler_exit",
    "irq:softirq_entry",
    "irq:softirq_exit",
    // Only for a request that waits in a queue. Any thread may issue that one, so this tells whose it is.
    "block:block_rq_insert",
    "block:block_rq_issue",
    "block:block_rq_complete",
    // These tell whose pages the kernel's writeback threads write.
    "writeback:writeback_dirty_inode_enqueue",
    "writeback:writeback_single_inode_start",
    "writeback:balance_dirty_pages",
    "vmscan:mm_vmscan_direct_reclaim_begin",
    "vmscan:mm_vmscan_direct_reclaim_end",
    "vmscan:mm_vmscan_memcg_reclaim_begin",
    "vmscan:mm_vmscan_memcg_reclaim_end",
    // It shows that a softirq runs inside its own sender.
    "net:netif_rx",
    "kvm:kvm_entry",
    "kvm:kvm_exit",
    // It tells the end of a wait for a page from a timer's interrupt.
    "kvm:kvm_async_pf_ready",
};

// Subsystems whose names no application would take for a category, unlike "net", "timer" or "task".
constexpr std::array kKernelOnly{
    "sched",  "irq",        "irq_vectors", "kvm",  "kvmmmu",  "syscalls",  "raw_syscalls",
    "block",  "kmem",       "vmscan",      "ipi",  "rcu",     "workqueue", "ext4",
    "xfs",    "btrfs",      "jbd2",        "nvme", "scsi",    "skb",       "napi",
    "printk", "preemptirq", "msr",         "tlb",  "filemap", "writeback", "io_uring",
};

template <class Names>
bool contains(const Names& names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

// No tracepoints, but a session chooses them as it does those.
bool is_fact(std::string_view name) {
  static const std::vector<Schema> kFacts = fact_schemas();
  return std::any_of(kFacts.begin(), kFacts.end(),
                     [&](const Schema& fact) { return fact.full_name() == name; });
}

std::string category_of(const std::string& name) { return name.substr(0, name.find(':')); }
std::string event_of(const std::string& name) { return name.substr(name.find(':') + 1); }

bool names_kernel_subsystem(const Pattern& pattern) {
  return !pattern.excludes && contains(kKernelOnly, category_of(pattern.event));
}

void check_pattern(const Pattern& pattern, const std::vector<std::string>& available) {
  const auto matched = [&](const std::string& name) {
    return pattern.matches(category_of(name), event_of(name));
  };
  if (pattern.excludes || pattern.event.find(':') == std::string::npos ||
      std::any_of(available.begin(), available.end(), matched)) {
    return;
  }
  const std::string subsystem = category_of(pattern.event);
  std::vector<std::string> siblings;
  std::copy_if(available.begin(), available.end(), std::back_inserter(siblings),
               [&](const std::string& name) { return category_of(name) == subsystem; });
  // A subsystem that this kernel lacks may be on another machine.
  if (siblings.empty()) return;
  Suggestion best = nearest(pattern.event, siblings);
  const bool close = best.edits <= 2 && best.edits * 4 <= event_of(pattern.event).size();
  if (!close && !names_kernel_subsystem(pattern)) return;
  // "sched:switch" leaves out the prefix that most tracepoints repeat.
  const Suggestion prefixed = nearest(subsystem + ":" + subsystem + "_" + event_of(pattern.event), siblings);
  if (prefixed.edits < best.edits) best = prefixed;
  throw Error("unknown event '" + pattern.event + "'; did you mean '" + best.text + "'? `hvtrace list '" +
              subsystem + ":*'` shows them all");
}

}  // namespace

bool in_default_set(std::string_view name) { return contains(kDefaultSet, name) || is_fact(name); }

// The completion of a request or a GPU job belongs to no process, and writeback is done for others.
bool passes_any_pid(std::string_view name) {
  return name.starts_with("sched:") || name.starts_with("block:block_rq_") ||
         name.starts_with("gpu_scheduler:") || name.starts_with("virtio_gpu:") ||
         (name.starts_with("writeback:") && in_default_set(name)) || is_fact(name);
}

std::string probe_event_name(const std::string& spec) { return parse_probe(spec).event_name(); }

void check_spelling(const EventFilter& filter, const std::vector<std::string>& available) {
  for (const Pattern& pattern : filter.patterns()) check_pattern(pattern, available);
}

std::vector<std::string> select_tracepoints(const EventFilter& filter,
                                            const std::vector<std::string>& available) {
  check_spelling(filter, available);
  std::vector<std::string> chosen;
  std::copy_if(available.begin(), available.end(), std::back_inserter(chosen), [&](const std::string& name) {
    return filter.passes(category_of(name), event_of(name), in_default_set(name));
  });
  return chosen;
}

std::optional<Pattern> find_kernel_pattern(const EventFilter& filter) {
  for (const Pattern& pattern : filter.patterns()) {
    if (names_kernel_subsystem(pattern)) return pattern;
  }
  return std::nullopt;
}

}  // namespace hvtrace
