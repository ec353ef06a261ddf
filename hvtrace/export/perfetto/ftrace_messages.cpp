#include "export/perfetto/ftrace_messages.hpp"

#include "base/text.hpp"

namespace hvtrace::perfetto {
namespace {

// Each field is its type's letter, a colon and its name.
struct MessageRow {
  uint32_t tag;
  std::string_view event;
  std::string_view fields;
};

constexpr std::string_view kWakeUpFields = "s:comm i:pid i:prio -:success i:target_cpu";
constexpr std::string_view kRequestFields = "u:dev u:sector u:nr_sector u:bytes s:rwbs s:comm s:cmd";

constexpr MessageRow kDrawnMessages[] = {
    {ftrace_tag::kPrint, "ftrace:print", "-:ip s:buf"},
    {ftrace_tag::kSwitch, "sched:sched_switch",
     "s:prev_comm i:prev_pid i:prev_prio i:prev_state s:next_comm i:next_pid i:next_prio"},
    {11, "power:cpu_frequency", "u:state u:cpu_id"},
    {13, "power:cpu_idle", "u:state u:cpu_id"},
    {ftrace_tag::kWaking, "sched:sched_waking", kWakeUpFields},
    {24, "irq:softirq_entry", "u:vec"},
    {25, "irq:softirq_exit", "u:vec"},
    {36, "irq:irq_handler_entry", "i:irq s:name"},
    {37, "irq:irq_handler_exit", "i:irq i:ret"},
    {46, "vmscan:mm_vmscan_direct_reclaim_begin", "i:order -:may_writepage u:gfp_flags"},
    {47, "vmscan:mm_vmscan_direct_reclaim_end", "u:nr_reclaimed"},
    {57, "workqueue:workqueue_execute_end", "x:work k:function"},
    {58, "workqueue:workqueue_execute_start", "x:work k:function"},
    {235, "task:task_newtask", "i:pid s:comm u:clone_flags i:oom_score_adj"},
    {236, "task:task_rename", "i:pid s:oldcomm s:newcomm i:oom_score_adj"},
    {ftrace_tag::kProcessFree, "sched:sched_process_free", "s:comm i:pid i:prio"},
    {ftrace_tag::kSystemCall, "raw_syscalls:sys_enter", "i:id *:args"},
    {ftrace_tag::kSystemCallEnd, "raw_syscalls:sys_exit", "i:id i:ret"},
};

constexpr MessageRow kOtherMessages[] = {
    {12, "power:cpu_frequency_limits", "u:min_freq u:max_freq u:cpu_id"},
    {14, "power:clock_enable", "s:name u:state u:cpu_id"},
    {15, "power:clock_disable", "s:name u:state u:cpu_id"},
    {16, "power:clock_set_rate", "s:name u:state u:cpu_id"},
    {17, "sched:sched_wakeup", kWakeUpFields},
    {18, "sched:sched_blocked_reason", "i:pid k:caller u:io_wait"},
    {21, "ipi:ipi_entry", "s:reason"},
    {22, "ipi:ipi_exit", "s:reason"},
    {23, "ipi:ipi_raise", "u:target_cpus s:reason"},
    {26, "irq:softirq_raise", "u:vec"},
    {45, "block:block_rq_issue", kRequestFields},
    {48, "vmscan:mm_vmscan_kswapd_wake", "i:nid i:order i:zid"},
    {49, "vmscan:mm_vmscan_kswapd_sleep", "i:nid"},
    {50, "binder:binder_transaction",
     "i:debug_id i:target_node i:to_proc i:to_thread i:reply u:code u:flags"},
    {51, "binder:binder_transaction_received", "i:debug_id"},
    {56, "workqueue:workqueue_activate_work", "x:work k:function"},
    {59, "workqueue:workqueue_queue_work", "x:work k:function x:workqueue u:req_cpu u:cpu"},
    {113, "power:suspend_resume", "s:action i:val u:start"},
    {114, "sched:sched_wakeup_new", kWakeUpFields},
    {125, "block:block_rq_complete", "u:dev u:sector u:nr_sector i:errors s:rwbs s:cmd i:error"},
    {126, "block:block_rq_insert", kRequestFields},
    {237, "sched:sched_process_exec", "s:filename i:pid i:old_pid"},
    {238, "sched:sched_process_exit", "s:comm i:pid i:tgid i:prio"},
    {239, "sched:sched_process_fork", "s:parent_comm i:parent_pid s:child_comm i:child_pid"},
    {242, "sched:sched_process_wait", "s:comm i:pid i:prio"},
    {376, "kvm:kvm_entry", "x:vcpu_pc"},
    {377, "kvm:kvm_exit", "u:esr_ec i:ret x:vcpu_pc"},
    {491, "sched:sched_migrate_task", "s:comm i:pid i:prio i:orig_cpu i:dest_cpu i:running u:load"},
    {546, "block:block_io_start", "u:dev u:sector u:nr_sector u:bytes u:ioprio s:rwbs s:comm s:cmd"},
    {547, "block:block_io_done", "u:dev u:sector u:nr_sector u:bytes u:ioprio s:rwbs s:comm s:cmd"},
    {551, "timer:hrtimer_start", "x:hrtimer k:function i:expires i:softexpires u:mode"},
    {552, "timer:hrtimer_cancel", "x:hrtimer"},
    {553, "timer:hrtimer_expire_entry", "x:hrtimer i:now k:function"},
    {554, "timer:hrtimer_expire_exit", "x:hrtimer"},
    {559, "irq_vectors:local_timer_entry", "i:vector"},
    {560, "irq_vectors:local_timer_exit", "i:vector"},
};

}  // namespace

const std::vector<FtraceMessage>& ftrace_messages() {
  static const std::vector<FtraceMessage> kAll = [] {
    std::vector<FtraceMessage> all;
    const auto add = [&](const MessageRow& row, bool is_drawn) {
      FtraceMessage& message = all.emplace_back(FtraceMessage{row.tag, row.event, is_drawn, {}});
      for (const std::string_view field : split(row.fields, " "))
        message.fields.push_back({field.substr(2), static_cast<FtraceMessage::Type>(field.front())});
    };
    for (const MessageRow& row : kDrawnMessages) add(row, true);
    for (const MessageRow& row : kOtherMessages) add(row, false);
    return all;
  }();
  return kAll;
}

}  // namespace hvtrace::perfetto
