#include "import/kernel_records.hpp"

#include "base/text.hpp"
#include "import/places.hpp"
#include "model/task_states.hpp"
#include "sources/kernel/symbols.hpp"

namespace hvtrace::import {
namespace {

struct Subsystem {
  std::string_view name;
  std::string_view prefixes;  // Of its events' names.
};

// The first that fits counts. Most other subsystems' events start with their own name.
constexpr Subsystem kSubsystems[] = {
    {"syscalls", "sys_enter_ sys_exit_"},
    {"raw_syscalls", "sys_enter sys_exit"},
    {"irq_vectors", "local_timer_ reschedule_ call_function_ irq_work_ x86_platform_ipi_ spurious_apic_"},
    {"irq", "irq_handler_ softirq_ tasklet_"},
    {"timer", "hrtimer_ itimer_ tick_stop"},
    {"power",
     "cpu_idle cpu_frequency suspend_resume clock_set_rate clock_enable clock_disable wakeup_source_"},
    {"vmscan", "mm_vmscan_ mm_shrink_"},
    {"filemap", "mm_filemap_"},
    {"compaction", "mm_compaction_"},
    {"kmem", "mm_page_ kmalloc kfree rss_stat"},
    {"writeback", "balance_dirty_pages"},
    {"net", "netif_ napi_gro_"},
    {"exceptions", "page_fault_"},
    {"gpu_scheduler", "drm_sched_ drm_run_job"},
    {"virtio_gpu", "virtio_gpu_"},
    {"dma_fence", "dma_fence_"},
};
constexpr std::string_view kOwnPrefixes =
    "sched task block kvm workqueue timer writeback net kmem ipi rcu signal cgroup ext4 f2fs xfs btrfs jbd2 "
    "binder tcp udp sock skb nvme scsi i2c spi drm amdgpu i915 thermal regulator oom module";

}  // namespace

std::string_view subsystem_of(std::string_view event) {
  static const auto kByPrefix = [] {
    std::vector<std::pair<std::string, std::string_view>> table;
    for (const Subsystem& subsystem : kSubsystems) {
      for (const std::string_view prefix : split(subsystem.prefixes, " "))
        table.emplace_back(prefix, subsystem.name);
    }
    for (const std::string_view name : split(kOwnPrefixes, " "))
      table.emplace_back(std::string(name) + "_", name);
    return table;
  }();
  for (const auto& [prefix, subsystem] : kByPrefix) {
    if (event.starts_with(prefix)) return subsystem;
  }
  return "ftrace";
}

bool is_wake_up(const Draft& draft) {
  return draft.category() == "sched" && (draft.name() == "sched_waking" || draft.name() == "sched_wakeup" ||
                                         draft.name() == "sched_wakeup_new");
}

bool add_symbolic_number(Draft& draft, std::string_view name, uint64_t value, std::string_view release) {
  const Field* field = symbolic_field(draft, name);
  if (field == nullptr) return false;
  draft.add_symbolic(*field, field == &task_state_field() ? task_state_from(value, release) : value);
  return true;
}

void add_wake_context(Draft& draft, WakeContext context) {
  add_symbolic_number(draft, "context", raw(context), "");
}

void add_exit_reason(Draft& draft, uint64_t reason, uint64_t isa) {
  static const std::array<Field, 2> kFields{
      Field{"exit_reason", FieldType::kUint, name_exit_reasons(KvmVendor::kIntel, {})},
      Field{"exit_reason", FieldType::kUint, name_exit_reasons(KvmVendor::kAmd, {})}};
  if (isa != raw(KvmVendor::kIntel) && isa != raw(KvmVendor::kAmd))
    return draft.add("exit_reason", FieldType::kUint, reason);
  draft.add_symbolic(kFields.at(isa - 1), reason);
}

LaneId cpu_lane(Stage& stage, MachineId machine, uint32_t cpu, std::string_view instance) {
  const std::string name = instance.empty() ? "kernel" : "kernel " + std::string(instance);
  return stage.lane(stage.source(machine, name, SourceRole::kKernel), {LaneKind::kCpu, "", cpu});
}

void add_kernel_record(Stage& stage, Staged record, const Draft& draft) {
  const auto id_in = [&](std::string_view field) {
    const auto id = draft.find(field, false);
    return id ? static_cast<int32_t>(id->slot) : -1;
  };
  const auto learn = [&](std::string_view id_field, std::string_view name_field, Pid pid = kNoPid) {
    const Tid tid{id_in(id_field)};
    const auto name = draft.find(name_field, true);
    if (tid < Tid{0} || !name) return;
    stage.learn_thread(stage.machine_of(record.lane),
                       {tid, pid, tid == Tid{0} ? "swapper" : std::string(name->bytes, name->slot)},
                       record.stamp);
  };
  const std::string& name = draft.name();
  if (draft.category() == "sched" && name == "sched_switch") {
    learn("prev_pid", "prev_comm");
    learn("next_pid", "next_comm");
    if (id_in("prev_pid") >= 0) record.tid = Tid{id_in("prev_pid")};
  } else if (is_wake_up(draft)) {
    learn("pid", "comm");
  } else if (name == "sched_process_fork") {
    learn("child_pid", "child_comm", Pid{id_in("child_tgid")});
  } else if (name == "task_rename") {
    learn("pid", "newcomm");
  }
  stage.add(record, draft);
}

}  // namespace hvtrace::import
