#include "import/perfetto/track_events.hpp"

#include "export/perfetto/ftrace_messages.hpp"
#include "import/kernel_records.hpp"
#include "import/places.hpp"

namespace hvtrace::import::perfetto {
namespace {

enum TrackEventField : uint32_t {
  kDeltaMicros = 1,
  kCategoryId = 3,
  kAnnotation = 4,
  kLegacy = 6,
  kType = 9,
  kNameId = 10,
  kTrackUuid = 11,
  kAbsoluteMicros = 16,
  kCategory = 22,
  kEventName = 23,
  kCounterValue = 30,
  kOldFlow = 36,
  kOldLastFlow = 42,
  kDoubleCounterValue = 44,
  kFlow = 47,
  kLastFlow = 48,
  kCallStack = 55,
  kCallStackId = 56,
};
// Of the events that Chrome still writes with the phases of its JSON.
enum LegacyField : uint32_t {
  kLegacyNameId = 1,
  kPhase = 2,
  kDurationMicros = 3,
  kUnscopedId = 6,
  kIdScope = 7,
  kBindId = 8,
  kLocalId = 10,
  kGlobalId = 11,
  kPidOverride = 18,
  kTidOverride = 19,
};
enum AnnotationField : uint32_t {
  kKeyId = 1,
  kBoolValue = 2,
  kUintValue = 3,
  kIntValue = 4,
  kDoubleValue = 5,
  kTextValue = 6,
  kPointerValue = 7,
  kJsonValue = 9,
  kKey = 10,
  kEntries = 11,
  kElements = 12,
  kTextId = 17,
};

constexpr int kDeepestAnnotation = 16;
constexpr int kDeepestTrack = 100;

std::string_view key_of(std::string_view annotation, const Sequence& sequence) {
  const MessageField id = field_of(annotation, kKeyId);
  return (id.tag != 0 ? sequence.at(Table::kKeys, id.number) : field_of(annotation, kKey).bytes)
      .substr(0, kMaxNameBytes);
}

EventKind kind_of_phase(char phase) {
  const auto is_any = [phase](std::string_view phases) {
    return phases.find(phase) != std::string_view::npos;
  };
  return is_any("BbS")   ? EventKind::kBegin
         : is_any("EeF") ? EventKind::kEnd
         : phase == 'X'  ? EventKind::kSpan
         : phase == 'C'  ? EventKind::kCounter
                         : EventKind::kInstant;
}

}  // namespace

// The fields that an event has once, by their numbers.
struct TrackEvents::Parts {
  Parts(std::string_view message, const Sequence& sequence) {
    for_each_field(message, [&](const MessageField& field) {
      if (field.tag < own.size()) own.at(field.tag) = field;
      const auto add = [&](std::string_view one) {
        if (category.size() < kMaxNameBytes) category.append(category.empty() ? "" : ",").append(one);
      };
      if (field.tag == kCategory) add(field.bytes.substr(0, kMaxNameBytes));
      if (field.tag == kCategoryId)
        for_each_number(field, [&](uint64_t id) { add(sequence.at(Table::kCategories, id)); });
    });
    for_each_field(own[kLegacy].bytes, [&](const MessageField& field) {
      if (field.tag < legacy.size()) legacy.at(field.tag) = field;
    });
    const MessageField& id = own[kNameId].tag != 0 ? own[kNameId] : legacy[kLegacyNameId];
    name = id.tag != 0 ? sequence.at(Table::kNames, id.number) : own[kEventName].bytes;
    track = own[kTrackUuid].tag != 0 ? own[kTrackUuid].number : sequence.default_track;
    // The types are numbered from 1.
    constexpr std::string_view kPhases = "BEiC";
    phase = own[kType].number - 1 < kPhases.size() ? kPhases[own[kType].number - 1]
                                                   : static_cast<char>(legacy[kPhase].number);
  }

  const MessageField& id() const {
    return legacy[kUnscopedId].tag != 0 ? legacy[kUnscopedId]
           : legacy[kLocalId].tag != 0  ? legacy[kLocalId]
                                        : legacy[kGlobalId];
  }

  std::array<MessageField, kDoubleCounterValue + 1> own;
  std::array<MessageField, kTidOverride + 1> legacy;
  std::string category;
  std::string_view name;
  uint64_t track = 0;
  char phase = 0;
};

TrackEvents::Track& TrackEvents::track_of(uint64_t uuid) {
  const auto [entry, is_new] = tracks_.try_emplace(uuid);
  if (is_new) stage_.count_name(sizeof(Track));
  return entry->second;
}

void TrackEvents::name_process(Pid pid, std::string_view name, bool replace) {
  if (!replace && process_names_.contains(pid)) return;
  // Our own export puts a guest's name in front.
  const std::string prefix = stage_.machines[raw(machine_)].name + ":";
  if (stage_.is_own_export && name.starts_with(prefix)) name.remove_prefix(prefix.size());
  if (!name.empty()) stage_.set_name(process_names_, pid, name.substr(0, kMaxNameBytes));
}

void TrackEvents::add_process(std::string_view descriptor) {
  enum ProcessField : uint32_t { kPid = 1, kProcessName = 6 };
  name_process(Pid{field_of(descriptor, kPid).id()}, field_of(descriptor, kProcessName).bytes, true);
}

std::pair<Pid, Tid> TrackEvents::add_thread(std::string_view descriptor) {
  enum ThreadField : uint32_t { kPid = 1, kTid = 2, kThreadName = 5 };
  const Pid pid{field_of(descriptor, kPid).id()};
  const Tid tid{fold_id(field_of(descriptor, kTid).number)};
  stage_.learn_thread(
      machine_, {tid, pid, std::string(field_of(descriptor, kThreadName).bytes.substr(0, kMaxNameBytes))},
      Stamp{-kNever.count()});
  return {pid, tid};
}

void TrackEvents::add_track(std::string_view descriptor) {
  enum TrackField : uint32_t {
    kUuid = 1,
    kName = 2,
    kProcess = 3,
    kThread = 4,
    kParent = 5,
    kCounter = 8,
    kStaticName = 10
  };
  enum CounterField : uint32_t { kPid = 1, kCounterCategory = 2, kMultiplier = 4, kIncremental = 5 };
  Track& track = track_of(field_of(descriptor, kUuid).number);
  const auto set = [&](std::string& text, std::string_view value) {
    value = value.substr(0, kMaxNameBytes);
    if (value.size() > text.capacity()) stage_.count_name(value.size());
    text = value;
  };
  for_each_field(descriptor, [&](const MessageField& field) {
    if (field.tag == kName || field.tag == kStaticName) set(track.name, field.bytes);
    if (field.tag == kParent) track.parent = field.number;
    if (field.tag == kThread) std::tie(track.pid, track.tid) = add_thread(field.bytes);
    if (field.tag == kProcess) {
      track.pid = Pid{field_of(field.bytes, kPid).id()};
      add_process(field.bytes);
    }
    if (field.tag != kCounter) return;
    set(track.category, field_of(field.bytes, kCounterCategory).bytes);
    track.multiplier = std::max<int64_t>(1, field_of(field.bytes, kMultiplier).integer());
    track.incremental = field_of(field.bytes, kIncremental).number != 0;
    // Its writer describes it again whenever it starts over.
    track.total = 0;
  });
}

Stamp TrackEvents::time_of(const Parts& event, std::optional<Stamp> stamp, Sequence& sequence) const {
  if (event.own[kDeltaMicros].tag != 0)
    return clocks_.convert(kMonotonic, (sequence.micros += event.own[kDeltaMicros].integer()) * 1000);
  if (event.own[kAbsoluteMicros].tag != 0)
    return clocks_.convert(kMonotonic, Int128{event.own[kAbsoluteMicros].integer()} * 1000);
  if (!stamp) throw BadMessage{"the event has no time"};
  return *stamp;
}

Staged TrackEvents::place(const Parts& event, const Sequence& sequence, bool async) {
  const Track* track = event.track != 0 ? &track_of(event.track) : nullptr;
  const bool on_own_thread = track == nullptr && event.own[kTrackUuid].tag == 0;
  Pid pid = on_own_thread ? sequence.pid : kNoPid;
  Tid tid = on_own_thread ? sequence.tid : track != nullptr ? track->tid : kNoTid;
  const Track* owner = track;
  for (int depth = 0; owner != nullptr && pid == kNoPid && depth < kDeepestTrack; ++depth) {
    pid = owner->pid;
    const auto parent = tracks_.find(owner->parent);
    owner = owner->parent != 0 && parent != tracks_.end() ? &parent->second : nullptr;
  }
  if (event.legacy[kPidOverride].tag != 0) pid = Pid{event.legacy[kPidOverride].id()};
  if (event.legacy[kTidOverride].tag != 0) tid = Tid{event.legacy[kTidOverride].id()};
  if (async || tid < Tid{0}) tid = kNoTid;
  const SourceId source = stage_.source(machine_, stem_, SourceRole::kProcess, pid);
  if (tid != kNoTid || async || track == nullptr)
    return {.lane = stage_.lane(source, {}, raw(tid)), .tid = tid};
  // The top bit keeps the keys of tracks apart from those of threads.
  return {.lane = stage_.lane(source, {LaneKind::kThread, track->name},
                              static_cast<int64_t>(event.track | uint64_t{1} << 63))};
}

// An end has no category, so it is derived if its begin was.
bool TrackEvents::is_derived(const Parts& event, EventKind kind, LaneId lane) {
  if (!stage_.is_own_export) return false;
  std::vector<bool>& open = open_[lane];
  bool derived = event.category.starts_with(hvtrace::perfetto::kDerivedCategories);
  if (kind == EventKind::kBegin) open.push_back(derived);
  if (kind == EventKind::kEnd && !open.empty()) {
    derived = open.back();
    open.pop_back();
  }
  return derived;
}

void TrackEvents::start_counter(const Parts& event) {
  Track& track = track_of(event.track);
  draft_.start(track.category.empty() ? event.category : track.category,
               track.name.empty() ? event.name : track.name, EventKind::kCounter);
  if (const MessageField& real = event.own[kDoubleCounterValue]; real.tag != 0)
    return draft_.add("value", FieldType::kFloat,
                      std::bit_cast<double>(real.number) * static_cast<double>(track.multiplier));
  if (event.own[kCounterValue].tag == 0) throw BadMessage{"the counter has no value"};
  track.total = event.own[kCounterValue].number * static_cast<uint64_t>(track.multiplier) +
                (track.incremental ? track.total : 0);
  draft_.add("value", FieldType::kInt, track.total);
}

void TrackEvents::add_annotation(std::string name, std::string_view annotation, const Sequence& sequence,
                                 int depth) {
  if (depth == kDeepestAnnotation) return draft_.note_cut();
  name.resize(std::min(name.size(), kMaxNameBytes));
  size_t elements = 0;
  for_each_field(annotation, [&](const MessageField& value) {
    switch (value.tag) {
      case kBoolValue:
        return draft_.add(name, FieldType::kBool, value.number != 0);
      case kUintValue:
        return draft_.add(name, FieldType::kUint, value.number);
      case kIntValue:
        return draft_.add(name, FieldType::kInt, value.number);
      case kDoubleValue:
        return draft_.add(name, FieldType::kFloat, value.number);
      case kPointerValue:
        return draft_.add(name, FieldType::kAddress, value.number);
      case kTextValue:
      case kJsonValue:
        return add_text_or_symbol(draft_, name, value.bytes);
      case kTextId:
        return draft_.add_text(name, sequence.at(Table::kStrings, value.number));
      case kEntries:
        return add_annotation(name + "." + std::string(key_of(value.bytes, sequence)), value.bytes, sequence,
                              depth + 1);
      case kElements:
        return add_annotation(series_name(name, std::to_string(elements++)), value.bytes, sequence,
                              depth + 1);
      default:
        return;
    }
  });
}

void TrackEvents::add_flow(std::string_view scope, uint64_t id) {
  const std::string name = ++flows_ == 1 ? "flow" : "flow" + std::to_string(flows_);
  draft_.add(name, FieldType::kFlow,
             stage_.is_own_export ? id : private_flow(stage_, scope, std::to_string(id)));
}

void TrackEvents::add_arguments(std::string_view message, const Sequence& sequence, Staged& record) {
  enum StackField : uint32_t { kFrame = 1, kFunction = 1 };
  flows_ = 0;
  for_each_field(message, [&](const MessageField& field) {
    if (field.tag == kFlow || field.tag == kLastFlow || field.tag == kOldFlow || field.tag == kOldLastFlow) {
      if (!field.has_bytes) add_flow("", field.number);
    } else if (field.tag == kCallStackId) {
      draft_.add_text("stack", sequence.stack(field.number));
    } else if (field.tag == kCallStack && !draft_.find("stack", true)) {
      std::vector<std::string_view> functions;
      for_each_field(field.bytes, [&](const MessageField& frame) {
        if (frame.tag == kFrame) functions.push_back(field_of(frame.bytes, kFunction).bytes);
      });
      draft_.add_text("stack", stack_of(functions));
    } else if (field.tag == kAnnotation) {
      const std::string_view key = key_of(field.bytes, sequence);
      if (key != "error_ns" && key != "end_error_ns")
        return add_annotation(std::string(key), field.bytes, sequence, 0);
      record.error = std::clamp(Nanos{field_of(field.bytes, kIntValue).integer()}, 0ns, kNever);
    }
  });
}

// Our own export has a machine's markers on one track, and names their places in arguments.
LaneId TrackEvents::marker_lane() {
  const Value name = draft_.find("source", true).value_or(std::string_view(stem_));
  const auto cpu = draft_.find("cpu", false);
  const std::string_view source(name.bytes, name.slot);
  if (cpu && source == "kernel") return cpu_lane(stage_, machine_, static_cast<uint32_t>(cpu->slot));
  const Pid pid{static_cast<int32_t>(draft_.find("pid", false).value_or(-1).slot)};
  const SourceRole role = source == "kernel" ? SourceRole::kKernel : SourceRole::kProcess;
  return stage_.sources[raw(stage_.source(machine_, pid != kNoPid ? stem_ : source, role, pid))].markers;
}

void TrackEvents::add(std::string_view message, std::optional<Stamp> stamp, Sequence& sequence) {
  const Parts event(message, sequence);
  const Stamp time = time_of(event, stamp, sequence);
  // Metadata, such as a thread's name, which the descriptors give too.
  if (event.phase == 'M') return;
  const EventKind kind = kind_of_phase(event.phase);
  const bool async = std::string_view("benSFTp").find(event.phase) != std::string_view::npos;
  const bool is_marker = event.category == kMarkerCategory;
  Staged record = is_marker ? Staged{} : place(event, sequence, async);
  if (!is_marker && is_derived(event, kind, record.lane)) return;
  record.stamp = time;
  record.error = clocks_.error();
  kind == EventKind::kCounter&& event.own[kType].tag != 0 ? start_counter(event)
                                                          : draft_.start(event.category, event.name, kind);
  if (kind == EventKind::kSpan)
    draft_.set_duration(std::clamp<int64_t>(event.legacy[kDurationMicros].integer(), 0, kNever / 1us) * 1000);
  add_arguments(message, sequence, record);
  if (is_marker) record.lane = marker_lane();
  if (event.legacy[kBindId].tag != 0) add_flow("bind_id", event.legacy[kBindId].number);
  if (std::string_view("stf").find(event.phase) != std::string_view::npos)
    add_flow(event.category, event.id().number);
  if (!async || kind == EventKind::kInstant || is_marker) return stage_.add(record, draft_);
  const bool is_local = event.legacy[kLocalId].tag != 0;
  async_.add(record, draft_,
             (is_local ? std::to_string(raw(record.lane)) : "") + ":" + std::to_string(event.id().number) +
                 ":" + std::string(event.legacy[kIdScope].bytes.substr(0, kMaxNameBytes)));
}

void TrackEvents::finish() {
  async_.finish();
  for (Stage::Source& source : stage_.sources) {
    const auto name = process_names_.find(source.info.pid);
    if (source.info.machine == machine_ && name != process_names_.end()) source.info.name = name->second;
  }
}

}  // namespace hvtrace::import::perfetto
