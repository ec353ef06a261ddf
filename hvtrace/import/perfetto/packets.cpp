#include "import/perfetto/packets.hpp"

#include <algorithm>

#include "export/perfetto/ftrace_messages.hpp"
#include "import/places.hpp"
#include "model/stacks.hpp"

namespace hvtrace::import::perfetto {
namespace {

enum PacketField : uint32_t {
  kBundle = 1,
  kProcessTree = 2,
  kSnapshot = 6,
  kPacketTime = 8,
  kSequenceId = 10,
  kTrackEvent = 11,
  kInterned = 12,
  kSequenceFlags = 13,
  kFtraceStats = 34,
  kStateCleared = 41,
  kDroppedBefore = 42,
  kOldProcess = 43,
  kOldThread = 44,
  kSystem = 45,
  kPacketClock = 58,
  kDefaults = 59,
  kTrack = 60,
  kSample = 66,
  kMachineId = 98,
  kClockSync = 107,
};
enum SequenceFlag : uint64_t { kClearsState = 1, kNeedsState = 2 };

// Payloads that describe the tracing itself: Chrome's metadata, the configuration, statistics, markers for
// readers, triggers, the service's own events, descriptors of extensions, and the trace's id.
constexpr uint32_t kAboutTheTracing[] = {5, 33, 35, 36, 46, 51, 69, 72, 89};

}  // namespace

struct Packets::Head {
  explicit Head(std::string_view packet) {
    for_each_field(packet, [&](const MessageField& field) {
      switch (field.tag) {
        case kPacketTime:
          return void(time = field.number);
        case kPacketClock:
          return void(clock = field.number);
        case kSequenceId:
          return void(sequence = field.number);
        case kMachineId:
          return void(machine = field.number);
        case kSequenceFlags:
          return void(flags |= field.number);
        case kStateCleared:
          return void(flags |= field.number != 0 ? uint64_t{kClearsState} : 0);
        case kDroppedBefore:
          return void(dropped_before = field.number != 0);
        case kInterned:
          return void(interned = field.bytes);
        case kDefaults:
          return void(defaults = field);
        default:
          if (field.has_bytes) payload = field;
      }
    });
  }

  std::optional<uint64_t> time;
  uint64_t clock = 0;
  uint64_t sequence = 0;
  uint64_t machine = 0;
  uint64_t flags = 0;
  bool dropped_before = false;
  std::string_view interned;
  MessageField defaults;
  MessageField payload;
};

Packets::Machine& Packets::machine_for(uint64_t id) {
  if (const auto known = machines_.find(id); known != machines_.end()) return *known->second;
  auto machine =
      std::make_unique<Machine>(stage_, stage_.machine(id == 0 ? "host" : "machine " + std::to_string(id)));
  if (id != 0) machine->clocks.follow(machines_.at(0)->clocks);
  return *(machines_[id] = std::move(machine));
}

void Packets::lose(const Machine& machine, std::string_view cause) {
  const SourceId source = stage_.source(machine.id, stage_.options().stem(), SourceRole::kProcess);
  if (!stage_.empty()) stage_.lose(stage_.last(), stage_.sources[raw(source)].markers, 0, cause);
}

void Packets::note_gap(std::string_view cause) {
  lose(*machines_.at(0), cause);
  for (auto& [id, machine] : machines_) machine->bundles.forget_threads();
}

Sequence& Packets::sequence_for(Machine& machine, const Head& head) {
  const auto [entry, is_new] = machine.sequences.try_emplace(head.sequence, stage_);
  if (is_new) stage_.count_name(sizeof(Sequence));
  Sequence& sequence = entry->second;
  // The service sets this on each sequence's first packet, whatever came before.
  if (head.dropped_before && !is_new) lose(machine, "packets dropped");
  if (head.dropped_before) sequence.valid = false;
  if ((head.flags & kClearsState) != 0) sequence.clear();
  if ((head.flags & kNeedsState) != 0 && !sequence.valid)
    throw BadMessage{"the packet needs one that was dropped"};
  if (head.defaults.tag != 0) sequence.set_defaults(head.defaults.bytes);
  sequence.add_interned(head.interned);
  return sequence;
}

void Packets::add(std::string_view packet) {
  const Head head(packet);
  Machine& machine = machine_for(head.machine);
  Sequence& sequence = sequence_for(machine, head);
  if (head.payload.tag == kSnapshot) return add_snapshot(machine, sequence, head.payload.bytes);
  std::optional<Stamp> stamp;
  try {
    // Every packet's time is converted, since an incremental clock counts from the one before.
    if (head.time)
      stamp =
          machine.clocks.convert(head.clock != 0 ? head.clock : sequence.default_clock, *head.time, sequence);
  } catch (const BadMessage&) {
    if (head.payload.tag == kTrackEvent || head.payload.tag == kSample) throw;
  }
  add_payload(machine, sequence, head, stamp);
}

void Packets::add_payload(Machine& machine, Sequence& sequence, const Head& head,
                          std::optional<Stamp> stamp) {
  constexpr uint32_t kReferenceMicros = 6;
  const std::string_view payload = head.payload.bytes;
  switch (head.payload.tag) {
    case 0:
      return;
    case kBundle:
      return machine.bundles.add(payload, sequence);
    case kFtraceStats:
      return machine.bundles.add_stats(payload);
    case kTrack:
      return machine.events.add_track(payload);
    case kTrackEvent:
      return machine.events.add(payload, stamp, sequence);
    case kOldProcess:
      return machine.events.add_process(payload);
    case kOldThread:
      std::tie(sequence.pid, sequence.tid) = machine.events.add_thread(payload);
      sequence.micros = field_of(payload, kReferenceMicros).integer();
      return;
    case kProcessTree:
      return add_process_tree(machine, payload, stamp.value_or(Stamp{-kNever.count()}));
    case kSystem:
      return add_system(machine, payload);
    case kClockSync:
      if (head.machine != 0) machine.clocks.add_sync(payload, machines_.at(0)->clocks);
      return;
    case kSample:
      if (!stamp) throw BadMessage{"the sample has no time"};
      return add_sample(machine, sequence, head, *stamp);
    default:
      passed_over_ += std::ranges::count(kAboutTheTracing, head.payload.tag) == 0 ? 1U : 0U;
  }
}

void Packets::add_snapshot(Machine& machine, Sequence& sequence, std::string_view snapshot) {
  const bool is_host = machine.id == kHostMachine;
  const size_t clocks = sequence.clocks.size();
  machine.clocks.add_snapshot(snapshot, sequence, is_host && stage_.empty());
  if (sequence.clocks.size() > clocks)
    stage_.count_name((sequence.clocks.size() - clocks) * 2 * sizeof(OwnClock));
  if (!is_host) return;
  if (const MessageField shift = field_of(snapshot, hvtrace::perfetto::kOwnField); shift.tag != 0)
    stage_.clock.origin = -std::clamp(Nanos{shift.integer()}, 0ns, kNever);
  const Int128 wall_clock = -machine.clocks.offset_of(kRealtime).value_or(0) - stage_.clock.origin.count();
  if (!stage_.clock.wall_clock && wall_clock > kEarliestWallClock.count() && wall_clock < kNever.count())
    stage_.clock.wall_clock = Nanos{static_cast<int64_t>(wall_clock)};
}

void Packets::add_system(const Machine& machine, std::string_view system) {
  enum SystemField : uint32_t {
    kUtsname = 1,
    kRelease = 3,
    kArchitecture = 4,
    kWriter = 4,
    kCpus = 8,
    kName = 17
  };
  const auto text_of = [](std::string_view message, uint32_t tag) {
    return std::string(field_of(message, tag).bytes.substr(0, kMaxNameBytes));
  };
  stage_.is_own_export |= text_of(system, kWriter) == hvtrace::perfetto::kOwnWriter;
  const std::string name = text_of(system, kName);
  const auto has_name = [&](const MachineInfo& other) { return other.name == name; };
  MachineInfo& info = stage_.machines[raw(machine.id)];
  if (!name.empty() && std::none_of(stage_.machines.begin(), stage_.machines.end(), has_name))
    info.name = name;
  const std::string_view names = field_of(system, kUtsname).bytes;
  if (names.empty()) return;
  info.system = {text_of(names, kRelease), text_of(names, kArchitecture),
                 static_cast<uint32_t>(field_of(system, kCpus).number)};
}

void Packets::add_process_tree(Machine& machine, std::string_view tree, Stamp since) {
  enum TreeField : uint32_t {
    kProcess = 1,
    kThread = 2,
    kId = 1,
    kParent = 2,
    kCommandLine = 3,
    kName = 2,
    kOwner = 3
  };
  for_each_field(tree, [&](const MessageField& entry) {
    if (entry.tag != kProcess && entry.tag != kThread) return;
    ThreadName thread{Tid{field_of(entry.bytes, kId).id()}, kNoPid, ""};
    if (entry.tag == kThread) {
      thread.name = field_of(entry.bytes, kName).bytes.substr(0, kMaxNameBytes);
      if (const int32_t owner = field_of(entry.bytes, kOwner).id(); owner > 0) thread.pid = Pid{owner};
      return stage_.learn_thread(machine.id, thread, since);
    }
    std::optional<std::string_view> program;
    for_each_field(entry.bytes, [&](const MessageField& field) {
      if (field.tag == kCommandLine && !program) program = field.bytes;
    });
    // Some programs rewrite their whole command line into its first word.
    const std::string_view path = program.value_or("").substr(0, program.value_or("").find(' '));
    const std::string_view name = path.starts_with('/') ? path.substr(path.rfind('/') + 1) : path;
    thread.pid = Pid{raw(thread.tid)};
    if (const int32_t parent = field_of(entry.bytes, kParent).id(); parent > 0) thread.parent = Pid{parent};
    // The kernel's name for the main thread is the better one, where the trace has it.
    const ThreadName* known = stage_.thread(machine.id, thread.tid);
    if (!stage_.is_own_export && (known == nullptr || known->name.empty()))
      thread.name = name.substr(0, kMaxNameBytes);
    stage_.learn_thread(machine.id, thread, since);
    machine.events.name_process(thread.pid, name, false);
  });
}

void Packets::add_sample(Machine& machine, const Sequence& sequence, const Head& head, Stamp stamp) {
  enum SampleField : uint32_t {
    kSampleCpu = 1,
    kPid = 2,
    kTid = 3,
    kStack = 4,
    kCount = 6,
    kSamplesLost = 17
  };
  const std::string_view sample = head.payload.bytes;
  const auto cpu = static_cast<uint16_t>(field_of(sample, kSampleCpu).number);
  const LaneId lane =
      stage_.lane(stage_.source(machine.id, kProfileSource, SourceRole::kProcess), {LaneKind::kCpu, "", cpu});
  if (const uint64_t lost = field_of(sample, kSamplesLost).number; lost > 0)
    return stage_.lose(stamp, lane, lost, "buffer full");
  const MessageField thread = field_of(sample, kTid);
  const int64_t own = stage_.is_own_export ? field_of(sample, hvtrace::perfetto::kOwnField).integer() : 0;
  if (thread.tag == 0 || own == hvtrace::perfetto::kDerivedSample) return;

  const auto [latest, is_new] = machine.sample_counts.try_emplace({head.sequence, cpu});
  if (is_new) stage_.count_name(0);
  const uint64_t count = field_of(sample, kCount).number;
  const uint64_t period = count - std::min(count, std::exchange(latest->second, count));
  draft_.start(kSampleEvent, EventKind::kInstant);
  if (period > 0) draft_.add(sequence.samples_count_time ? "period_ns" : "period", FieldType::kUint, period);
  const MessageField stack = field_of(sample, kStack);
  draft_.add_text("stack", stack.tag != 0 ? sequence.stack(stack.number) : "");
  if (const int32_t pid = field_of(sample, kPid).id(); pid > 0)
    stage_.learn_thread(machine.id, {Tid{thread.id()}, Pid{pid}, ""}, stamp);
  const Nanos error = stage_.is_own_export ? Nanos{own} : machine.clocks.error();
  stage_.add({stamp, lane, {}, Tid{thread.id()}, std::clamp(error, 0ns, kNever)}, draft_);
}

void Packets::finish() {
  for (auto& [id, machine] : machines_) {
    machine->bundles.finish();
    machine->events.finish();
    if (id == 0 || machine->clocks.is_synced() || stage_.is_own_export) continue;
    stage_.warn_once(
        "it does not relate its machines' clocks, so they are taken to share BOOTTIME, as Perfetto takes "
        "them");
  }
  if (passed_over_ > 0)
    stage_.warn(format_count(passed_over_) +
                " packets of kinds that are not read, such as logs and heap profiles, were passed over");
}

}  // namespace hvtrace::import::perfetto
