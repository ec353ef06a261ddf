#include "import/ctf/stream.hpp"

#include "base/error.hpp"
#include "import/kernel_records.hpp"

namespace hvtrace::import::ctf {
namespace {

std::string environment(const bt_trace* trace, const char* name, const std::string& otherwise = {}) {
  const bt_value* value = bt_trace_borrow_environment_entry_value_by_name_const(trace, name);
  return value != nullptr && bt_value_is_string(value) != 0 ? bt_value_string_get(value) : otherwise;
}

}  // namespace

void StreamImporter::add(const bt_message* message) {
  const bt_message_type type = bt_message_get_type(message);
  uint64_t count = 0;
  if (type == BT_MESSAGE_TYPE_STREAM_BEGINNING) {
    begin(bt_message_stream_beginning_borrow_stream_const(message));
  } else if (type == BT_MESSAGE_TYPE_PACKET_BEGINNING) {
    const bt_field* context =
        bt_packet_borrow_context_field_const(bt_message_packet_beginning_borrow_packet_const(message));
    if (const auto cpu = integer_of(member(context, "cpu_id"))) cpu_ = static_cast<uint32_t>(*cpu);
  } else if (type == BT_MESSAGE_TYPE_EVENT) {
    if (!has_clock_)
      throw Error("its events have no time; map their timestamp field to a clock in the metadata");
    const auto reading =
        unwrapper_.next(reading_of(bt_message_event_borrow_default_clock_snapshot_const(message)));
    if (!reading) return stage_.reject("an event", "its time is out of range; check its clock's offset");
    add_event(bt_message_event_borrow_event_const(message), *reading);
  } else if (type == BT_MESSAGE_TYPE_DISCARDED_EVENTS) {
    bt_message_discarded_events_get_count(message, &count);
    const bool timed = bt_stream_class_discarded_events_have_default_clock_snapshots(class_) != 0;
    lose(timed ? bt_message_discarded_events_borrow_beginning_default_clock_snapshot_const(message) : nullptr,
         count, "events discarded");
  } else if (type == BT_MESSAGE_TYPE_DISCARDED_PACKETS) {
    bt_message_discarded_packets_get_count(message, &count);
    const bool timed = bt_stream_class_discarded_packets_have_default_clock_snapshots(class_) != 0;
    lose(
        timed ? bt_message_discarded_packets_borrow_beginning_default_clock_snapshot_const(message) : nullptr,
        0, std::to_string(count) + " packets discarded");
  }
}

void StreamImporter::begin(const bt_stream* stream) {
  const bt_trace* trace = bt_stream_borrow_trace_const(stream);
  class_ = bt_stream_borrow_class_const(stream);
  has_clock_ = bt_stream_class_borrow_default_clock_class_const(class_) != nullptr;
  machine_ = environment(trace, "hostname", environment(trace, "host", "host"));
  source_ = environment(trace, "domain", stage_.options().stem());
  const std::string tracer = environment(trace, "tracer_name");
  ours_ = tracer == "hvtrace";
  stage_.is_own_export |= ours_;
  if (source_ != "kernel") return;
  const MachineId machine = stage_.machine(machine_);
  stage_.machines[raw(machine)].system.release =
      environment(trace, "kernel_release", environment(trace, "release"));
  if (tracer == "lttng-modules") lttng_.emplace(stage_, machine, class_);
}

// --rate and --unit overrule what the metadata says of the clock.
Int128 StreamImporter::reading_of(const bt_clock_snapshot* snapshot) const {
  const InputOptions& options = stage_.options();
  if (options.rate || options.unit)
    return Int128{bt_clock_snapshot_get_value(snapshot)} * options.unit.value_or(1ns).count();
  int64_t time = 0;
  if (bt_clock_snapshot_get_ns_from_origin(snapshot, &time) == 0) return time;
  bt_current_thread_clear_error();
  return INT64_MAX;
}

// With no snapshot, the loss lies right after the latest event.
void StreamImporter::lose(const bt_clock_snapshot* snapshot, uint64_t count, const std::string& cause) {
  const auto reading = snapshot != nullptr ? unwrapper_.next(reading_of(snapshot)) : std::nullopt;
  const Stamp stamp = reading
                          ? Stamp{std::clamp(raw(*reading) + clock_.shift(), -kNever.count(), kNever.count())}
                      : started_ ? clock_.last()
                                 : Stamp{};
  const Place place{.machine = machine_, .source = source_, .cpu = source_ == "kernel" ? cpu_ : std::nullopt};
  stage_.lose(stamp, lane_of(stage_, place, false, stamp), count, cause);
  if (lttng_) lttng_->forget();
}

// Takes what says where the record belongs, wherever the tracer puts it.
bool StreamImporter::take_place(std::string_view name, const bt_field* field, Place& place) const {
  const auto number = integer_of(field);
  const auto id = static_cast<int32_t>(number.value_or(-1));
  if (number && (name == "vpid" || name == "pid" || name == "perf_pid")) {
    place.pid = Pid{id};
  } else if (number && (name == "vtid" || name == "tid" || name == "perf_tid")) {
    place.tid = Tid{id};
  } else if (number && name == "cpu_id") {
    if (id >= 0) place.cpu = id;
  } else if (ours_ && (name == "machine" || name == "source")) {
    (name == "machine" ? place.machine : place.source) = text_of(field);
  } else if (ours_ && name == "lane") {
    if (!text_of(field).empty()) place.queue = text_of(field);
  } else {
    return ours_;
  }
  return true;
}

void StreamImporter::start_draft(std::string_view name, const bt_field* context, const bt_field* payload,
                                 Place& place) {
  EventKind kind = EventKind::kInstant;
  for (uint8_t known = 0; ours_ && known <= raw(EventKind::kLast); ++known) {
    if (name_of(EventKind{known}) == text_of(member(context, "kind"))) kind = EventKind{known};
  }
  draft_.start(name, kind);
  bool is_duration = kind == EventKind::kSpan;
  for_each_member(payload, [&](const std::string& field, const bt_field* value) {
    const std::optional<int64_t> number = integer_of(value);
    if (std::exchange(is_duration, false)) return draft_.set_duration(number.value_or(0));
    if (field.starts_with("perf_") && take_place(field, value, place)) return;
    if (ours_ && field == "flow" && number) return draft_.add(field, FieldType::kFlow, *number);
    add_field(draft_, field, value);
  });
}

void StreamImporter::add_event(const bt_event* event, Stamp reading) {
  const char* given = bt_event_class_get_name(bt_event_borrow_class_const(event));
  const std::string_view name = given != nullptr ? given : "";
  const bt_field* context = bt_event_borrow_common_context_field_const(event);
  const bt_field* payload = bt_event_borrow_payload_field_const(event);
  if (std::exchange(after_damage_, false)) lose(nullptr, 0, "damaged");
  Place place{.machine = machine_, .source = source_, .cpu = cpu_};
  const Tid running = lttng_ ? lttng_->running() : kNoTid;
  lttng_ ? lttng_->start(draft_, name, payload, reading) : start_draft(name, context, payload, place);
  for (const bt_field* structure : {context, bt_event_borrow_specific_context_field_const(event)}) {
    for_each_member(structure, [&](const char* field, const bt_field* value) {
      if (!take_place(field, value, place)) add_field(draft_, field, value);
    });
  }
  if (place.tid == kNoTid) place.tid = running;
  const Nanos error{ours_ ? integer_of(member(context, "err")).value_or(0) : 0};
  const LaneId lane = lane_of(stage_, place, draft_.category() == kMarkerCategory, reading);
  const Staged record{clock_.in_order(lane, reading), lane, {}, place.tid, std::clamp(error, 0ns, kNever)};
  started_ = true;
  add_kernel_record(stage_, record, draft_);
}

}  // namespace hvtrace::import::ctf
