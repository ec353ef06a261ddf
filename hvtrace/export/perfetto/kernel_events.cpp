#include "export/perfetto/kernel_events.hpp"

#include "export/perfetto/ftrace_messages.hpp"
#include "model/task_states.hpp"
#include "model/trace_markers.hpp"

namespace hvtrace::perfetto {
namespace {

constexpr size_t kFullBundleBytes = size_t{96} << 10;

enum BundleField : Tag { kCpu = 1, kEvent = 2, kLostEvents = 3 };
enum FtraceEventField : Tag { kTimestamp = 1, kThread = 2 };
enum GenericField : Tag { kEventName = 1, kField = 2 };
enum ValueField : Tag { kValueName = 1, kStringValue = 3, kIntValue = 4, kUintValue = 5 };
// The places of the fields among a NativeEvent's.
enum SwitchPart : size_t {
  kLeavingName,
  kLeaving,
  kLeavingPriority,
  kLeftState,
  kComingName,
  kComing,
  kComingPriority
};
enum WakingPart : size_t { kWokenName, kWoken, kWokenPriority, kWokenCpu };

void add_place(Message& message, uint64_t timestamp, Tid thread) {
  message.add_integer(kTimestamp, timestamp);
  message.add_integer(kThread, static_cast<uint32_t>(thread));
}

uint32_t flags_of(uint64_t context) {
  return context == raw(WakeContext::kNmi)         ? kInNmi | kInInterrupt
         : context == raw(WakeContext::kInterrupt) ? kInInterrupt
         : context == raw(WakeContext::kSoftirq)   ? kInSoftirq
                                                   : 0;
}

}  // namespace

void KernelEvents::learn_schemas() {
  const auto has = [&](std::string_view name) {
    return std::any_of(catalog_.schemas().begin(), catalog_.schemas().end(),
                       [&](const Schema& one) { return one.name == name; });
  };
  has_thread_ends_ = has("sched_process_free");
  const bool has_raw_calls = has("sys_enter");
  while (natives_.size() < catalog_.schemas().size())
    natives_.emplace_back(catalog_.schemas()[natives_.size()], has_raw_calls);
}

[[gnu::flatten, gnu::noinline]] void KernelEvents::add_generic(Bundle& bundle, const Event& event) {
  const Schema& schema = catalog_.schema(event.schema);
  Cursor cursor(bundle.events);
  Message message(cursor, kEvent);
  add_place(message, packets_.timestamp_of(event.time), event.tid);
  const Word* tail = event.payload + schema.fields.size();
  Message generic(message, ftrace_tag::kGeneric);
  add_text(generic, kEventName, schema.name);
  add_text(generic, kOwnField, schema.category);
  for (size_t i = 0; i < schema.fields.size(); ++i) {
    const Field& field = schema.fields[i];
    Message value(generic, kField);
    add_text(value, kValueName, field.name);
    if (has_tail(field.type)) {
      add_text(value, kStringValue, field.type, tail, event.payload[i]);
      tail += words_for(event.payload[i]);
    } else if (const auto symbol =
                   field.symbols.empty() ? std::nullopt : field.symbol_for(event.payload[i])) {
      add_text(value, kStringValue, *symbol);
    } else if (field.type == FieldType::kFloat) {
      add_text(value, kStringValue, std::to_string(event.real(i)));
    } else {
      value.add_integer(field.type == FieldType::kInt ? kIntValue : kUintValue, event.payload[i]);
    }
  }
}

// `state` stands in for a switch's own.
[[gnu::flatten, gnu::noinline]] void KernelEvents::add_native(Bundle& bundle, const Event& event,
                                                              const NativeEvent& native, uint64_t state) {
  const Word* const slots = event.payload;
  Cursor cursor(bundle.events);
  Message message(cursor, kEvent);
  add_place(message, packets_.timestamp_of(event.time), event.tid);
  Message payload(message, native.payload);
  const NativeField* const state_field =
      native.payload == ftrace_tag::kSwitch ? &native.fields[kLeftState] : nullptr;
  for (const NativeField& field : native.fields) {
    if (!has_tail(field.type)) {
      payload.add_integer(field.tag, &field == state_field ? state : slots[field.index]);
    } else if (field.is_symbol) {
      payload.add_integer(field.tag, stacks_.intern_symbol(catalog_.source_of(event.lane).machine,
                                                           native.text_of(event, field)));
    } else {
      add_text(payload, field.tag, field.type, field.text_in(slots, native.field_count), slots[field.index]);
    }
  }
}

// Some kernels keep a thread's own events from tracers, its switches away included. The next switch on the
// CPU then comes from a thread that was never switched to, which Perfetto takes for an error.
void KernelEvents::bridge_missing_switch(Bundle& bundle, const Event& event) {
  enum SwitchField : Tag { kPrevComm = 1, kPrevPid = 2, kPrevState = 4, kNextComm = 5, kNextPid = 6 };
  const auto name_of = [&](Tid tid) {
    const ThreadName* known = catalog_.thread(catalog_.source_of(event.lane).machine, tid);
    return known != nullptr ? std::string_view(known->name) : std::string_view();
  };
  Cursor cursor(bundle.events);
  for (const bool note : {false, true}) {
    Message message(cursor, kEvent);
    add_place(message, packets_.timestamp_of(std::max(bundle.last_time, event.time - 1ns)), bundle.running);
    Message payload(message, note ? ftrace_tag::kGeneric : ftrace_tag::kSwitch);
    if (note) {
      payload.add_bytes(kEventName, kInferredSwitch);
      continue;
    }
    add_text(payload, kPrevComm, name_of(bundle.running));
    payload.add_integer(kPrevPid, raw(bundle.running));
    payload.add_integer(kPrevState, 1);
    add_text(payload, kNextComm, name_of(event.tid));
    payload.add_integer(kNextPid, raw(event.tid));
    payload.add_integer(kOwnField, true);
  }
}

// Perfetto ends a thread only at this event, which is seldom recorded.
void KernelEvents::end_thread(Bundle& bundle, const Event& event) {
  constexpr Tag kFreedThread = 2;
  Cursor cursor(bundle.events);
  Message message(cursor, kEvent);
  add_place(message, packets_.timestamp_of(event.time), bundle.running);
  Message payload(message, ftrace_tag::kProcessFree);
  payload.add_integer(kFreedThread, raw(event.tid));
  payload.add_integer(kOwnField, true);
}

// Perfetto reads a state by its machine's release, and takes a machine with none for Linux 4.4.
uint64_t KernelEvents::state_for_viewer(LaneId lane, uint64_t state) {
  constexpr uint64_t kSameEverywhere = 0x3f;
  if (state <= kSameEverywhere) return state;
  const MachineId machine = catalog_.source_of(lane).machine;
  const auto [known, is_new] =
      states_.try_emplace(uint64_t{raw(machine)} << 32 | static_cast<uint16_t>(state));
  const std::string& release = catalog_.machine(machine).system.release;
  if (is_new) known->second = task_state_on(static_cast<uint16_t>(state), release.empty() ? "4.4" : release);
  return known->second;
}

// The reader puts compact events before all others of their time, and infers their thread.
inline bool KernelEvents::may_be_compact(const Bundle& bundle, const Event& event) const {
  return event.tid == bundle.running &&
         packets_.timestamp_of(event.time) > packets_.timestamp_of(bundle.last_time);
}

void KernelEvents::add_switch(Bundle& bundle, const Event& event, const NativeEvent& native) {
  const auto number = [&](SwitchPart part) { return event.payload[native.fields[part].index]; };
  const auto text = [&](SwitchPart part) { return native.text_of(event, native.fields[part]); };
  const uint64_t state = state_for_viewer(event.lane, number(kLeftState));
  if (bundle.running != kNoTid && bundle.running != event.tid) bridge_missing_switch(bundle, event);
  if (may_be_compact(bundle, event) && number(kLeavingPriority) == bundle.running_priority &&
      text(kLeavingName) == bundle.running_name) {
    bundle.compact.add_switch(packets_.timestamp_of(event.time), state,
                              {text(kComingName), number(kComing), number(kComingPriority)});
  } else {
    add_native(bundle, event, native, state);
  }
  bundle.running = Tid{static_cast<int32_t>(number(kComing))};
  bundle.running_name = text(kComingName);
  bundle.running_priority = number(kComingPriority);
  if ((number(kLeftState) & (kTaskDead | kTaskZombie)) != 0 && !has_thread_ends_) end_thread(bundle, event);
}

void KernelEvents::add_waking(Bundle& bundle, const Event& event, const NativeEvent& native) {
  const auto number = [&](WakingPart part) { return event.payload[native.fields[part].index]; };
  const std::optional<size_t> context = native.role.wakes ? native.role.wakes->context : std::nullopt;
  if (!may_be_compact(bundle, event)) return add_native(bundle, event, native);
  if (!bundle.compact.takes_waking(context.has_value())) flush(bundle);
  bundle.compact.add_waking(
      packets_.timestamp_of(event.time),
      {native.text_of(event, native.fields[kWokenName]), number(kWoken), number(kWokenPriority)},
      number(kWokenCpu), context ? std::optional(flags_of(event.payload[*context])) : std::nullopt);
}

// Perfetto takes any other text in its own message for an error.
void KernelEvents::add_print(Bundle& bundle, const Event& event, const NativeEvent& native) {
  if (!TraceMarker::parse(native.text_of(event, native.fields.front()))) return add_generic(bundle, event);
  add_native(bundle, event, native);
  last_markers_[catalog_.source_of(event.lane).machine] = event.time;
}

bool KernelEvents::has_drawn(const Event& event) const {
  if (last_markers_.empty() || catalog_.schema(event.schema).category != kTraceMarkerCategory) return false;
  const auto last = last_markers_.find(catalog_.source_of(event.lane).machine);
  return last != last_markers_.end() && last->second == event.time;
}

// Events of one time keep their order only within a group. A switch or a wake-up starts none: most are
// compact, and a switch that is made up for one may have the time of the event before.
inline void KernelEvents::choose_group(Bundle& bundle, const Event& event, const NativeEvent& native) {
  if (event.time <= bundle.last_time || native.payload == ftrace_tag::kSwitch ||
      native.payload == ftrace_tag::kWaking)
    return;
  const bool is_call =
      native.payload == ftrace_tag::kSystemCall || native.payload == ftrace_tag::kSystemCallEnd;
  const auto group = static_cast<uint8_t>(
      (raw(event.schema) + (is_call ? 2 * event.payload[native.fields.front().index] : 0)) % kGroups);
  if (bundle.runs.empty() || bundle.runs.back().group != group)
    bundle.runs.push_back({static_cast<uint32_t>(bundle.events.size()), group});
}

void KernelEvents::add_grouped(Message& message, const Bundle& bundle) {
  std::string_view events = bundle.events.view();
  message.add_fields(events.substr(0, bundle.runs.empty() ? events.size() : bundle.runs.front().start));
  for (size_t i = 0; i < bundle.runs.size(); ++i) {
    const size_t end = i + 1 < bundle.runs.size() ? bundle.runs[i + 1].start : events.size();
    groups_.at(bundle.runs[i].group) << events.substr(bundle.runs[i].start, end - bundle.runs[i].start);
  }
  for (ByteBuffer& group : groups_) {
    message.add_fields(group.view());
    group.clear();
  }
}

bool KernelEvents::add_if_instant(const Event& event) {
  if (raw(event.schema) >= natives_.size()) learn_schemas();
  const NativeEvent& native = natives_[raw(event.schema)];
  if (native.role.kind != EventKind::kInstant || native.role.marker) return false;
  if (raw(event.lane) >= bundles_.size()) bundles_.resize(raw(event.lane) + 1);
  std::unique_ptr<Bundle>& slot = bundles_[raw(event.lane)];
  if (!slot) (slot = std::make_unique<Bundle>())->lane = event.lane;
  Bundle& bundle = *slot;
  // A record from the side path says nothing of what runs now.
  const bool in_order = event.time >= bundle.last_time;
  choose_group(bundle, event, native);
  if (native.payload == 0) {
    add_generic(bundle, event);
  } else if (native.payload == ftrace_tag::kSwitch) {
    in_order ? add_switch(bundle, event, native)
             : add_native(bundle, event, native,
                          state_for_viewer(event.lane, event.payload[native.fields[kLeftState].index]));
  } else if (native.payload == ftrace_tag::kWaking) {
    add_waking(bundle, event, native);
  } else if (native.payload == ftrace_tag::kPrint) {
    add_print(bundle, event, native);
  } else {
    add_native(bundle, event, native);
  }
  bundle.last_time = std::max(bundle.last_time, event.time);
  bundle.error = std::max(bundle.error, event.error);
  if (bundle.events.size() + bundle.compact.size() >= kFullBundleBytes) flush(bundle);
  return true;
}

void KernelEvents::note_gap(LaneId lane) {
  if (raw(lane) >= bundles_.size() || !bundles_[raw(lane)]) return;
  Bundle& bundle = *bundles_[raw(lane)];
  flush(bundle);
  bundle.after_gap = true;
  bundle.running = kNoTid;
}

void KernelEvents::flush(Bundle& bundle) {
  if (bundle.events.empty() && bundle.compact.size() == 0) return;
  packets_.add(catalog_.source_of(bundle.lane).machine, [&](Message& body) {
    Message message(body, packet::kFtraceEvents);
    add_grouped(message, bundle);
    bundle.compact.move_to(message);
    message.add_integer(kCpu, catalog_.lane(bundle.lane).spec.cpu);
    if (std::exchange(bundle.after_gap, false)) message.add_integer(kLostEvents, true);
    if (bundle.error != 0ns) message.add_integer(kOwnField, std::exchange(bundle.error, 0ns).count());
  });
  bundle.events.clear();
  bundle.runs.clear();
}

void KernelEvents::flush() {
  for (const std::unique_ptr<Bundle>& bundle : bundles_) {
    if (bundle) flush(*bundle);
  }
}

}  // namespace hvtrace::perfetto
