#include "import/ctf/lttng_kernel.hpp"

#include "import/kernel_records.hpp"

namespace hvtrace::import::ctf {
namespace {

// LTTng's names start with `theirs`, and the kernel's with `ours`.
struct Spelling {
  std::string_view theirs;
  std::string_view category;
  std::string_view ours;
};
constexpr Spelling kSpellings[] = {
    {"kvm_x86_", "kvm", "kvm_"},
    {"irq_softirq_", "irq", "softirq_"},
    {"power_", "power", ""},
    {"timer_hrtimer_", "timer", "hrtimer_"},
    {"timer_itimer_", "timer", "itimer_"},
    {"x86_irq_vectors_", "irq_vectors", ""},
    {"x86_exceptions_", "exceptions", ""},
    {"syscall_entry_", "syscalls", "sys_enter_"},
    {"syscall_exit_", "syscalls", "sys_exit_"},
    {"compat_syscall_entry_", "syscalls", "sys_enter_"},
    {"compat_syscall_exit_", "syscalls", "sys_exit_"},
    {"mm_vmscan_", "vmscan", "mm_vmscan_"},
    {"net_if_", "net", "netif_"},
    {"writeback_balance_dirty_pages", "writeback", "balance_dirty_pages"},
};

// LTTng counts priorities from the first that is not for real time.
constexpr int64_t kRealTimePriorities = 100;

// The kernel's letters for LTTng's flags of a block request.
std::string letters_of(uint64_t flags) {
  enum Flag : uint64_t {
    kWrite = 1,
    kDiscard = 2,
    kRead = 4,
    kAhead = 8,
    kSync = 0x20,
    kMeta = 0x40,
    kFlush = 0x100,
    kUnitAccess = 0x200,
    kFlushFirst = 0x400
  };
  std::string letters = (flags & kFlushFirst) != 0 ? "F" : "";
  letters += (flags & kWrite) != 0     ? 'W'
             : (flags & kDiscard) != 0 ? 'D'
             : (flags & kRead) != 0    ? 'R'
             : (flags & kFlush) != 0   ? 'F'
                                       : 'N';
  for (const auto& [flag, letter] :
       {std::pair(kUnitAccess, 'F'), {kAhead, 'A'}, {kSync, 'S'}, {kMeta, 'M'}}) {
    if ((flags & flag) != 0) letters += letter;
  }
  return letters;
}

bool has_timer_interrupts(const bt_stream_class* events) {
  for (uint64_t i = 0; i < bt_stream_class_get_event_class_count(events); ++i) {
    const char* name = bt_event_class_get_name(bt_stream_class_borrow_event_class_by_index_const(events, i));
    if (name != nullptr && (std::string_view(name).ends_with("local_timer_entry") ||
                            std::string_view(name).ends_with("hrtimer_expire_entry")))
      return true;
  }
  return false;
}

}  // namespace

LttngKernel::LttngKernel(Stage& stage, MachineId machine, const bt_stream_class* events)
    : LttngKernel(stage, machine, has_timer_interrupts(events)) {}

void LttngKernel::add_value(Draft& draft, std::string name, const bt_field* field,
                            const bt_field* payload) const {
  const std::optional<int64_t> number = integer_of(field);
  if (!number) return add_field(draft, name, field);
  const auto bits = static_cast<uint64_t>(*number);
  if (draft.category() == "sched") {
    // LTTng's tid is the kernel's pid, and its pid the kernel's tgid.
    if (name.ends_with("pid")) name.replace(name.size() - 3, 3, "tgid");
    if (name.ends_with("tid")) name[name.size() - 3] = 'p';
    if (name.ends_with("prio")) return draft.add(name, FieldType::kInt, *number + kRealTimePriorities);
  }
  if (draft.category() == "block" && name == "rwbs") return draft.add_text(name, letters_of(bits));
  if (draft.category() == "kvm" && name == "exit_reason")
    return add_exit_reason(draft, bits,
                           static_cast<uint64_t>(integer_of(member(payload, "isa")).value_or(0)));
  if (!add_symbolic_number(draft, name, bits, stage_->machines[raw(machine_)].system.release))
    add_field(draft, name, field);
}

void LttngKernel::follow_context(const Draft& draft) {
  const std::string& name = draft.name();
  const bool enters = name.ends_with("_entry");
  if (!enters && !name.ends_with("_exit")) return;
  if (name.starts_with("softirq_")) in_softirq_ = enters;
  if (name.starts_with("irq_handler_") || draft.category() == "irq_vectors" ||
      (name.starts_with("hrtimer_expire_") && !in_softirq_))
    in_interrupt_ = enters;
}

// Its dump of all threads, at the start.
void LttngKernel::learn_process(const bt_field* payload, Stamp stamp) const {
  const auto id = [&](const char* name) {
    return static_cast<int32_t>(integer_of(member(payload, name)).value_or(-1));
  };
  if (id("tid") < 0) return;
  stage_->learn_thread(
      machine_,
      {Tid{id("tid")}, Pid{id("pid")}, std::string(text_of(member(payload, "name"))), Pid{id("ppid")}},
      stamp);
}

void LttngKernel::start(Draft& draft, std::string_view name, const bt_field* payload, Stamp stamp) {
  const auto* spelling = std::find_if(std::begin(kSpellings), std::end(kSpellings),
                                      [&](const Spelling& one) { return name.starts_with(one.theirs); });
  if (spelling != std::end(kSpellings)) {
    draft.start(spelling->category, std::string(spelling->ours).append(name.substr(spelling->theirs.size())),
                EventKind::kInstant);
  } else {
    // The others have their subsystem at the start of their names.
    const size_t end = name.find('_');
    draft.start(end != std::string_view::npos ? name.substr(0, end) : "", name, EventKind::kInstant);
  }
  for_each_member(payload,
                  [&](const char* field, const bt_field* value) { add_value(draft, field, value, payload); });

  follow_context(draft);
  if (sees_timers_ && is_wake_up(draft))
    add_wake_context(draft, in_interrupt_ ? WakeContext::kInterrupt
                            : in_softirq_ ? WakeContext::kSoftirq
                                          : WakeContext::kThread);
  if (name == "lttng_statedump_process_state") learn_process(payload, stamp);
  if (name != "sched_switch") return;
  running_ = Tid{static_cast<int32_t>(integer_of(member(payload, "next_tid")).value_or(-1))};
  in_interrupt_ = in_softirq_ = false;
}

}  // namespace hvtrace::import::ctf
