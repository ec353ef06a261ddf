#include "import/perfetto/bundles.hpp"

#include <algorithm>

#include "export/perfetto/ftrace_messages.hpp"
#include "import/kernel_records.hpp"
#include "import/places.hpp"

namespace hvtrace::import::perfetto {
namespace {

namespace ftrace_tag = hvtrace::perfetto::ftrace_tag;
using hvtrace::perfetto::FtraceMessage;
using hvtrace::perfetto::kOwnField;

enum BundleField : uint32_t {
  kCpu = 1,
  kEvent = 2,
  kLost = 3,
  kCompact = 4,
  kClock = 5,
  kClockThen = 6,
  kBootThen = 7
};
enum EventField : uint32_t { kEventTime = 1, kEventThread = 2, kEventFlags = 5 };

// A real bundle has a few thousand.
constexpr size_t kMostEventsOfBundle = size_t{1} << 20;
constexpr uint64_t kMostCpus = 8192;
// Perfetto takes a trace that does not say for one of this release.
constexpr std::string_view kAssumedRelease = "4.4";

const FtraceMessage* message_with(uint32_t tag) {
  const auto& all = hvtrace::perfetto::ftrace_messages();
  const auto found =
      std::find_if(all.begin(), all.end(), [&](const FtraceMessage& one) { return one.tag == tag; });
  return found != all.end() ? &*found : nullptr;
}

WakeContext context_of_flags(uint64_t flags) {
  return (flags & hvtrace::perfetto::kInNmi) != 0         ? WakeContext::kNmi
         : (flags & hvtrace::perfetto::kInInterrupt) != 0 ? WakeContext::kInterrupt
         : (flags & hvtrace::perfetto::kInSoftirq) != 0   ? WakeContext::kSoftirq
                                                          : WakeContext::kThread;
}

}  // namespace

struct Bundles::Entry {
  enum class Form : uint8_t { kSwitch, kWaking, kPlain };

  Form form;
  uint64_t time;
  std::string_view bytes;  // A plain event, or the name of the thread.
  int32_t thread = 0;
  int32_t priority = 0;
  uint64_t detail = 0;  // The state that is left, or the CPU that is woken.
  std::optional<uint64_t> flags{};
};

void Bundles::read_compact(std::string_view compact, std::vector<Entry>& entries) {
  enum Column : uint32_t {
    kSwitchTime = 1,
    kState,
    kNext,
    kNextPriority,
    kNames,
    kNextName,
    kWakingTime,
    kWoken,
    kTargetCpu,
    kWokenPriority,
    kWokenName,
    kFlags,
  };
  std::array<std::vector<uint64_t>, kFlags + 1> columns;
  std::vector<std::string_view> names;
  for_each_field(compact, [&](const MessageField& field) {
    if (field.tag > kFlags) return;
    const auto require_room = [](size_t used) {
      if (used == kMostEventsOfBundle) throw BadMessage{"the bundle has more than 1,048,576 events"};
    };
    require_room(names.size());
    if (field.tag == kNames) return names.push_back(field.bytes);
    for_each_number(field, [&](uint64_t number) {
      require_room(columns.at(field.tag).size());
      columns.at(field.tag).push_back(number);
    });
  });
  const auto add_all = [&](Entry::Form form, Column times, Column thread, Column priority, Column detail,
                           Column name) {
    for (const Column column : {thread, priority, detail, name}) {
      if (columns.at(column).size() != columns.at(times).size())
        throw BadMessage{"the bundle's arrays differ in length"};
    }
    uint64_t time = 0;
    for (size_t i = 0; i < columns.at(times).size(); ++i) {
      if (columns.at(name)[i] >= names.size())
        throw BadMessage{"the bundle uses a name that it does not have"};
      entries.push_back({form, time += columns.at(times)[i], names[columns.at(name)[i]],
                         static_cast<int32_t>(columns.at(thread)[i]),
                         static_cast<int32_t>(columns.at(priority)[i]), columns.at(detail)[i]});
      if (form == Entry::Form::kWaking && i < columns[kFlags].size())
        entries.back().flags = columns[kFlags][i];
    }
  };
  add_all(Entry::Form::kSwitch, kSwitchTime, kNext, kNextPriority, kState, kNextName);
  add_all(Entry::Form::kWaking, kWakingTime, kWoken, kWokenPriority, kTargetCpu, kWokenName);
}

void Bundles::add_number(std::string_view name, FieldType type, uint64_t value) {
  const std::string& release = stage_.machines[raw(machine_)].system.release;
  if (!add_symbolic_number(draft_, name, value, release.empty() ? kAssumedRelease : release))
    draft_.add(name, type, value);
}

void Bundles::start_compact(const Entry& entry, const Cpu& cpu) {
  if (entry.form == Entry::Form::kWaking) {
    draft_.start("sched", "sched_waking", EventKind::kInstant);
    draft_.add_text("comm", entry.bytes);
    draft_.add("pid", FieldType::kInt, entry.thread);
    draft_.add("prio", FieldType::kInt, entry.priority);
    draft_.add("target_cpu", FieldType::kInt, entry.detail);
    if (entry.flags) add_wake_context(draft_, context_of_flags(*entry.flags));
    return;
  }
  draft_.start("sched", "sched_switch", EventKind::kInstant);
  draft_.add_text("prev_comm", cpu.name);
  draft_.add("prev_pid", FieldType::kInt, raw(cpu.running));
  draft_.add("prev_prio", FieldType::kInt, cpu.priority);
  add_number("prev_state", FieldType::kInt, entry.detail);
  draft_.add_text("next_comm", entry.bytes);
  draft_.add("next_pid", FieldType::kInt, entry.thread);
  draft_.add("next_prio", FieldType::kInt, entry.priority);
}

void Bundles::start_known(const MessageField& payload, const Sequence& sequence) {
  using Type = FtraceMessage::Type;
  const FtraceMessage& message = *message_with(payload.tag);
  draft_.start(message.event, EventKind::kInstant);
  size_t repeats = 0;
  for_each_field(payload.bytes, [&](const MessageField& value) {
    if (value.tag > message.fields.size()) return;
    const std::string_view name = message.fields[value.tag - 1].name;
    const Type type = message.fields[value.tag - 1].type;
    const std::string* symbol =
        type == Type::kSymbol ? sequence.find(Table::kKernelSymbols, value.number) : nullptr;
    if (type == Type::kString || symbol != nullptr) {
      draft_.add_text(name, symbol != nullptr ? *symbol : value.bytes);
    } else if (type == Type::kRepeated) {
      for_each_number(value, [&](uint64_t number) {
        draft_.add(std::string(name) + std::to_string(repeats++), FieldType::kUint, number);
      });
    } else if (type != Type::kUnused) {
      add_number(name,
                 type == Type::kSigned     ? FieldType::kInt
                 : type == Type::kUnsigned ? FieldType::kUint
                                           : FieldType::kAddress,
                 value.number);
    }
  });
}

bool Bundles::start_generic(std::string_view payload) {
  enum GenericField : uint32_t { kName = 1, kValue = 2, kText = 3, kSigned = 4, kUnsigned = 5 };
  const std::string_view name = field_of(payload, kName).bytes;
  const MessageField category = field_of(payload, kOwnField);
  if (stage_.is_own_export && name == hvtrace::perfetto::kInferredSwitch) return false;
  draft_.start(stage_.is_own_export && category.has_bytes ? category.bytes : subsystem_of(name), name,
               EventKind::kInstant);
  for_each_field(payload, [&](const MessageField& field) {
    if (field.tag != kValue) return;
    const std::string_view key = field_of(field.bytes, kName).bytes;
    for_each_field(field.bytes, [&](const MessageField& value) {
      if (value.tag == kText) add_text_or_symbol(draft_, key, value.bytes);
      if (value.tag == kSigned || value.tag == kUnsigned)
        add_number(key, value.tag == kSigned ? FieldType::kInt : FieldType::kUint, value.number);
    });
  });
  return true;
}

void Bundles::start_unknown(const MessageField& payload) {
  stage_.warn_once(
      "some of its kernel events are not known here, and are named by their numbers, as ftrace:event_N");
  draft_.start("ftrace", "event_" + std::to_string(payload.tag), EventKind::kInstant);
  for_each_field(payload.bytes, [&](const MessageField& value) {
    const std::string name = "field" + std::to_string(value.tag);
    value.has_bytes ? draft_.add_text(name, value.bytes) : draft_.add(name, FieldType::kInt, value.number);
  });
}

// False for what our own export added for the viewer's sake.
bool Bundles::start_event(std::string_view event, const Sequence& sequence) {
  MessageField payload;
  for_each_field(event, [&](const MessageField& field) {
    if (field.has_bytes) payload = field;
  });
  if (payload.tag == 0) throw BadMessage{"the kernel's event has no content"};
  if (payload.tag == ftrace_tag::kGeneric) return start_generic(payload.bytes);
  message_with(payload.tag) != nullptr ? start_known(payload, sequence) : start_unknown(payload);
  if (const MessageField flags = field_of(event, kEventFlags); flags.tag != 0 && is_wake_up(draft_))
    add_wake_context(draft_, context_of_flags(flags.number));
  return !stage_.is_own_export || field_of(payload.bytes, kOwnField).tag == 0;
}

void Bundles::add(std::string_view bundle, const Sequence& sequence) {
  enum FtraceClock : uint64_t { kBoot = 0, kGlobal = 2 };
  std::array<MessageField, kBootThen + 1> head;
  Nanos error = clocks_.error();
  std::vector<Entry> entries;
  for_each_field(bundle, [&](const MessageField& field) {
    if (field.tag < head.size()) head.at(field.tag) = field;
    if (field.tag == kOwnField && stage_.is_own_export)
      error = std::clamp(Nanos{field.integer()}, 0ns, kNever);
    if (field.tag != kEvent) return;
    if (entries.size() == kMostEventsOfBundle) throw BadMessage{"the bundle has more than 1,048,576 events"};
    entries.push_back({Entry::Form::kPlain, field_of(field.bytes, kEventTime).number, field.bytes});
  });
  read_compact(head[kCompact].bytes, entries);
  if (head[kCpu].tag == 0 || head[kCpu].number >= kMostCpus) throw BadMessage{"the bundle names no CPU"};
  if (head[kClock].number != kBoot && head[kClock].number != kGlobal && head[kBootThen].tag == 0)
    throw BadMessage{"nothing relates the bundle's clock to the trace's"};
  // As Perfetto orders them.
  std::stable_sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
    return std::pair(a.time, a.form) < std::pair(b.time, b.form);
  });

  const auto number = static_cast<uint32_t>(head[kCpu].number);
  Cpu& cpu = cpus_[number];
  const LaneId lane = cpu_lane(stage_, machine_, number);
  const uint64_t clock = head[kClock].number == kGlobal ? kMonotonic : kBoottime;
  const Int128 to_boot = Int128{head[kBootThen].number} - head[kClockThen].number;
  bool after_gap = head[kLost].number != 0;
  if (after_gap) cpu.forget_thread();
  for (const Entry& entry : entries) {
    try {
      const Stamp stamp = clocks_.convert(clock, entry.time + to_boot);
      // Our own export has the marker, with its count.
      if (std::exchange(after_gap, false) && !stage_.is_own_export)
        stage_.lose_before(stamp, lane, 0, "buffer full");
      const bool is_plain = entry.form == Entry::Form::kPlain;
      const Tid tid = is_plain ? Tid{field_of(entry.bytes, kEventThread).id()} : cpu.running;
      if (!is_plain) start_compact(entry, cpu);
      if (!is_plain || start_event(entry.bytes, sequence))
        add_kernel_record(stage_, {stamp, lane, {}, tid, error}, draft_);
      if (draft_.name() != "sched_switch") continue;
      const Value name = draft_.find("next_comm", true).value_or("");
      cpu.running = Tid{static_cast<int32_t>(draft_.find("next_pid", false).value_or(-1).slot)};
      cpu.name.assign(name.bytes, name.slot);
      cpu.priority = static_cast<int64_t>(draft_.find("next_prio", false).value_or(0).slot);
    } catch (const BadMessage& bad) {
      stage_.reject("CPU " + std::to_string(number) + " at " + std::to_string(entry.time), bad.why);
    }
  }
}

void Bundles::add_stats(std::string_view stats) {
  enum StatsField : uint32_t { kPhase = 1, kOfCpu = 2, kOverrun = 3, kDropped = 8 };
  constexpr uint64_t kAtStart = 1;
  const bool at_start = field_of(stats, kPhase).number == kAtStart;
  for_each_field(stats, [&](const MessageField& field) {
    const uint64_t number = field.tag == kOfCpu ? field_of(field.bytes, kCpu).number : kMostCpus;
    if (number >= kMostCpus) return;
    Cpu& cpu = cpus_[static_cast<uint32_t>(number)];
    const uint64_t lost = field_of(field.bytes, kOverrun).number + field_of(field.bytes, kDropped).number;
    if (at_start) cpu.lost_at_start = lost;
    cpu.lost = lost - std::min(lost, cpu.lost_at_start.value_or(0));
  });
}

void Bundles::forget_threads() {
  for (auto& [number, cpu] : cpus_) cpu.forget_thread();
}

// The statistics have the counts that the bundles' flags lack, but not their times.
void Bundles::finish() {
  for (const auto& [number, cpu] : cpus_) {
    if (cpu.lost > 0 && !stage_.empty())
      stage_.lose(stage_.last(), cpu_lane(stage_, machine_, number), cpu.lost, "buffer full");
  }
}

}  // namespace hvtrace::import::perfetto
