#include "export/perfetto/kernel_events.hpp"

#include <array>

namespace hvtrace::perfetto {
namespace {

constexpr size_t kFullBundleBytes = size_t{64} << 10;

enum BundleField : Tag { kCpu = 1, kEvent = 2, kLostEvents = 3 };
enum FtraceEventField : Tag { kTimestamp = 1, kThread = 2, kSwitch = 4, kGeneric = 327 };
enum GenericField : Tag { kEventName = 1, kField = 2 };
enum ValueField : Tag { kValueName = 1, kStringValue = 3, kIntValue = 4, kUintValue = 5 };

// The fields are in the order of their numbers; "-" is one that kernels no longer have.
struct Known {
  std::string_view name;
  Tag payload;
  std::string_view fields;
};
constexpr std::array<Known, 11> kKnown{{
    {"sched:sched_switch", kSwitch, "prev_comm prev_pid prev_prio prev_state next_comm next_pid next_prio"},
    {"power:cpu_frequency", 11, "state cpu_id"},
    {"power:cpu_idle", 13, "state cpu_id"},
    {"sched:sched_waking", 20, "comm pid prio - target_cpu"},
    {"irq:softirq_entry", 24, "vec"},
    {"irq:softirq_exit", 25, "vec"},
    {"irq:irq_handler_entry", 36, "irq name"},
    {"irq:irq_handler_exit", 37, "irq ret"},
    {"task:task_newtask", 235, "pid comm clone_flags oom_score_adj"},
    {"task:task_rename", 236, "pid oldcomm newcomm oom_score_adj"},
    {"sched:sched_process_free", 240, "comm pid prio"},
}};

void add_place(Message& message, Nanos time, Tid thread) {
  message.add_integer(kTimestamp, timestamp_of(time));
  message.add_integer(kThread, static_cast<uint32_t>(thread));
}

[[gnu::flatten, gnu::noinline]] void add_generic(ByteBuffer& bundle, const Event& event,
                                                 const Schema& schema) {
  Cursor cursor(bundle);
  Message message(cursor, kEvent);
  add_place(message, event.time, event.tid);
  const Word* tail = event.payload + schema.fields.size();
  Message generic(message, kGeneric);
  add_text(generic, kEventName, schema.name);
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

}  // namespace

void KernelEvents::learn_schemas() {
  while (natives_.size() < catalog_.schemas().size()) {
    const Schema& shape = catalog_.schemas()[natives_.size()];
    Native& native = natives_.emplace_back(Native{EventRole(shape), shape.fields.size()});
    for (const Known& known : kKnown) {
      if (known.name != shape.full_name()) continue;
      native.payload = known.payload;
      for (Tag tag = 1; const std::string_view name : split(known.fields, " ")) {
        const auto index = shape.find(name);
        if (index) {
          const uint64_t tails_before = shape.tail_mask() & ((uint64_t{1} << *index) - 1);
          native.fields.push_back({tag, shape.fields[*index].type, *index, tails_before});
        }
        if (!index && name != "-") native.payload = 0;
        ++tag;
      }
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
    add_place(message, std::max(bundle.last_time, event.time - 1ns), bundle.running);
    Message payload(message, note ? kGeneric : kSwitch);
    if (note) {
      payload.add_bytes(kEventName, "hvtrace_inferred_switch");
      continue;
    }
    add_text(payload, kPrevComm, name_of(bundle.running));
    payload.add_integer(kPrevPid, raw(bundle.running));
    payload.add_integer(kPrevState, 1);
    add_text(payload, kNextComm, name_of(event.tid));
    payload.add_integer(kNextPid, raw(event.tid));
  }
}

[[gnu::flatten, gnu::noinline]] void KernelEvents::add_native(Bundle& bundle, const Event& event,
                                                              const Native& native) {
  const Word* const slots = event.payload;
  Cursor cursor(bundle.events);
  Message message(cursor, kEvent);
  add_place(message, event.time, event.tid);
  Message payload(message, native.payload);
  for (const NativeField& field : native.fields) {
    if (!has_tail(field.type)) {
      payload.add_integer(field.tag, slots[field.index]);
      continue;
    }
    const Word* text = slots + native.field_count;
    for (uint64_t mask = field.tails_before; mask != 0; mask &= mask - 1) {
      text += words_for(slots[std::countr_zero(mask)]);
    }
    add_text(payload, field.tag, field.type, text, slots[field.index]);
  }
}

bool KernelEvents::add_if_instant(const Event& event) {
  if (raw(event.schema) >= natives_.size()) learn_schemas();
  const Native& native = natives_[raw(event.schema)];
  if (native.role.kind != EventKind::kInstant) return false;
  if (raw(event.lane) >= bundles_.size()) bundles_.resize(raw(event.lane) + 1);
  Bundle& bundle = bundles_[raw(event.lane)];
  if (native.payload != 0 && native.role.switches) {
    if (bundle.running != kNoTid && bundle.running != event.tid) bridge_missing_switch(bundle, event);
    bundle.running = native.role.switches->next_thread(event);
  }
  bundle.last_time = event.time;
  if (native.payload != 0) {
    add_native(bundle, event, native);
  } else {
    add_generic(bundle.events, event, catalog_.schema(event.schema));
  }
  if (bundle.events.size() >= kFullBundleBytes) flush(event.lane, bundle);
  return true;
}

void KernelEvents::note_gap(LaneId lane) {
  if (raw(lane) >= bundles_.size()) return;
  Bundle& bundle = bundles_[raw(lane)];
  flush(lane, bundle);
  bundle.after_gap = true;
  bundle.running = kNoTid;
}

void KernelEvents::flush(LaneId lane, Bundle& bundle) {
  if (bundle.events.empty()) return;
  packets_.add(catalog_.source_of(lane).machine, [&](Message& body) {
    Message message(body, packet::kFtraceEvents);
    message.add_fields(bundle.events.view());
    message.add_integer(kCpu, catalog_.lane(lane).spec.cpu);
    if (std::exchange(bundle.after_gap, false)) message.add_integer(kLostEvents, true);
  });
  bundle.events.clear();
}

void KernelEvents::flush() {
  for (uint32_t lane = 0; Bundle & bundle : bundles_) flush(LaneId{lane++}, bundle);
}

}  // namespace hvtrace::perfetto
