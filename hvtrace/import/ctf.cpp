// The Common Trace Format (LTTng, perf, Zephyr, barectf), through libbabeltrace2.
#include <babeltrace2/babeltrace.h>
#include <fcntl.h>

#include <list>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "import/importers.hpp"
#include "import/places.hpp"
#include "import/stage_relay.hpp"

namespace hvtrace::import {
namespace {

// A longer array becomes one field of text.
constexpr uint64_t kMaxSpreadElements = 8;
constexpr int kMaxFolderDepth = 8;

bool is(const bt_field* field, bt_field_class_type type) {
  return field != nullptr && bt_field_class_type_is(bt_field_get_class_type(field), type) != 0;
}

const bt_field* member(const bt_field* structure, const char* name) {
  return structure != nullptr ? bt_field_structure_borrow_member_field_by_name_const(structure, name)
                              : nullptr;
}

std::optional<int64_t> integer_of(const bt_field* field) {
  if (is(field, BT_FIELD_CLASS_TYPE_SIGNED_INTEGER)) return bt_field_integer_signed_get_value(field);
  if (is(field, BT_FIELD_CLASS_TYPE_UNSIGNED_INTEGER))
    return static_cast<int64_t>(bt_field_integer_unsigned_get_value(field));
  return std::nullopt;
}

std::string_view text_of(const bt_field* field) {
  if (!is(field, BT_FIELD_CLASS_TYPE_STRING)) return {};
  return {bt_field_string_get_value(field), bt_field_string_get_length(field)};
}

std::string environment(const bt_trace* trace, const char* name, const std::string& otherwise = {}) {
  const bt_value* value = bt_trace_borrow_environment_entry_value_by_name_const(trace, name);
  return value != nullptr && bt_value_is_string(value) != 0 ? bt_value_string_get(value) : otherwise;
}

// The first label of an enumeration's value, if it has one.
const char* label_of(const bt_field* field) {
  bt_field_class_enumeration_mapping_label_array labels = nullptr;
  uint64_t count = 0;
  if (is(field, BT_FIELD_CLASS_TYPE_UNSIGNED_ENUMERATION))
    bt_field_enumeration_unsigned_get_mapping_labels(field, &labels, &count);
  if (is(field, BT_FIELD_CLASS_TYPE_SIGNED_ENUMERATION))
    bt_field_enumeration_signed_get_mapping_labels(field, &labels, &count);
  return count > 0 ? labels[0] : nullptr;
}

void add_field(Draft& draft, const std::string& name, const bt_field* field);

template <class Visit>
void for_each_member(const bt_field* structure, Visit visit) {
  if (structure == nullptr) return;
  const bt_field_class* type = bt_field_borrow_class_const(structure);
  for (uint64_t i = 0; i < bt_field_class_structure_get_member_count(type); ++i) {
    visit(bt_field_class_structure_member_get_name(
              bt_field_class_structure_borrow_member_by_index_const(type, i)),
          bt_field_structure_borrow_member_field_by_index_const(structure, i));
  }
}

void add_array(Draft& draft, const std::string& name, const bt_field* array) {
  const uint64_t length = bt_field_array_get_length(array);
  const auto element = [&](uint64_t index) {
    return bt_field_array_borrow_element_field_by_index_const(array, index);
  };
  // A length that varies would make a schema for each.
  const bool small = is(array, BT_FIELD_CLASS_TYPE_STATIC_ARRAY) && length <= kMaxSpreadElements;
  if (small || (length > 0 && !integer_of(element(0)))) {
    for (uint64_t i = 0; i < std::min<uint64_t>(length, kMaxFields + 1); ++i)
      add_field(draft, name + std::to_string(i), element(i));
    return;
  }
  std::string text = "[";
  for (uint64_t i = 0; i < length && text.size() <= kMaxStringBytes; ++i) {
    text.append(i == 0 ? "" : ",").append(std::to_string(integer_of(element(i)).value_or(0)));
  }
  draft.add_text(name, text + "]");
}

void add_field(Draft& draft, const std::string& name, const bt_field* field) {
  // The kernel's task states stay numbers, which the report reads.
  if (const char* label = name == "prev_state" ? nullptr : label_of(field)) {
    draft.add_text(name, label);
  } else if (const auto number = integer_of(field)) {
    const bool hexadecimal =
        bt_field_class_integer_get_preferred_display_base(bt_field_borrow_class_const(field)) ==
        BT_FIELD_CLASS_INTEGER_PREFERRED_DISPLAY_BASE_HEXADECIMAL;
    const bool is_signed = is(field, BT_FIELD_CLASS_TYPE_SIGNED_INTEGER);
    draft.add(name,
              is_signed     ? FieldType::kInt
              : hexadecimal ? FieldType::kAddress
                            : FieldType::kUint,
              *number);
  } else if (is(field, BT_FIELD_CLASS_TYPE_STRING)) {
    add_text_or_symbol(draft, name, text_of(field));
  } else if (is(field, BT_FIELD_CLASS_TYPE_SINGLE_PRECISION_REAL)) {
    draft.add(name, FieldType::kFloat, double{bt_field_real_single_precision_get_value(field)});
  } else if (is(field, BT_FIELD_CLASS_TYPE_DOUBLE_PRECISION_REAL)) {
    draft.add(name, FieldType::kFloat, bt_field_real_double_precision_get_value(field));
  } else if (is(field, BT_FIELD_CLASS_TYPE_STRUCTURE)) {
    for_each_member(field, [&](const char* inner, const bt_field* value) {
      add_field(draft, name + "." + inner, value);
    });
  } else if (is(field, BT_FIELD_CLASS_TYPE_ARRAY)) {
    add_array(draft, name, field);
  } else if (is(field, BT_FIELD_CLASS_TYPE_VARIANT)) {
    add_field(draft, name, bt_field_variant_borrow_selected_option_field_const(field));
  }
}

// The sink of one data stream. Streams are read side by side and never compared, since the stage sorts.
class StreamImporter {
 public:
  StreamImporter(Stage& stage, std::exception_ptr& failure) : stage_(stage), failure_(failure) {}

  static bt_graph_simple_sink_component_consume_func_status consume(bt_message_iterator* iterator,
                                                                    void* data) {
    auto& self = *static_cast<StreamImporter*>(data);
    bt_message_array_const messages = nullptr;
    uint64_t count = 0;
    const auto status = bt_message_iterator_next(iterator, &messages, &count);
    if (status == BT_MESSAGE_ITERATOR_NEXT_STATUS_END)
      return BT_GRAPH_SIMPLE_SINK_COMPONENT_CONSUME_FUNC_STATUS_END;
    if (status != BT_MESSAGE_ITERATOR_NEXT_STATUS_OK)
      return BT_GRAPH_SIMPLE_SINK_COMPONENT_CONSUME_FUNC_STATUS_ERROR;
    for (const bt_message* given : std::span(messages, count)) {
      const Owned<const bt_message, bt_message_put_ref> message{given};
      // No exception may cross the library.
      try {
        if (!self.failure_) self.add(given);
      } catch (...) {
        self.failure_ = std::current_exception();
      }
    }
    return self.failure_ ? BT_GRAPH_SIMPLE_SINK_COMPONENT_CONSUME_FUNC_STATUS_ERROR
                         : BT_GRAPH_SIMPLE_SINK_COMPONENT_CONSUME_FUNC_STATUS_OK;
  }

 private:
  void add(const bt_message* message) {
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
      last_ = stamp_of(bt_message_event_borrow_default_clock_snapshot_const(message));
      add_event(bt_message_event_borrow_event_const(message));
    } else if (type == BT_MESSAGE_TYPE_DISCARDED_EVENTS) {
      bt_message_discarded_events_get_count(message, &count);
      const bool timed = bt_stream_class_discarded_events_have_default_clock_snapshots(class_) != 0;
      lose(timed
               ? stamp_of(bt_message_discarded_events_borrow_beginning_default_clock_snapshot_const(message))
               : last_,
           count, "events discarded");
    } else if (type == BT_MESSAGE_TYPE_DISCARDED_PACKETS) {
      bt_message_discarded_packets_get_count(message, &count);
      const bool timed = bt_stream_class_discarded_packets_have_default_clock_snapshots(class_) != 0;
      lose(timed
               ? stamp_of(bt_message_discarded_packets_borrow_beginning_default_clock_snapshot_const(message))
               : last_,
           0, std::to_string(count) + " packets discarded");
    }
  }

  void begin(const bt_stream* stream) {
    const bt_trace* trace = bt_stream_borrow_trace_const(stream);
    class_ = bt_stream_borrow_class_const(stream);
    has_clock_ = bt_stream_class_borrow_default_clock_class_const(class_) != nullptr;
    machine_ = environment(trace, "hostname", environment(trace, "host", "host"));
    source_ = environment(trace, "domain", stage_.options().stem());
    const std::string tracer = environment(trace, "tracer_name");
    ours_ = tracer == "hvtrace";
    lttng_kernel_ = tracer == "lttng-modules";
    if (source_ != "kernel") return;
    const MachineId machine = stage_.machine(machine_);
    stage_.machines[raw(machine)].system.release =
        environment(trace, "kernel_release", environment(trace, "release"));
  }

  Stamp stamp_of(const bt_clock_snapshot* snapshot) const {
    auto time = static_cast<int64_t>(bt_clock_snapshot_get_value(snapshot));
    const bool fits = stage_.options().rate || bt_clock_snapshot_get_ns_from_origin(snapshot, &time) == 0;
    if (!fits || time > kNever.count() || time < -kNever.count())
      throw Error("a time is out of range; check its clock's offset");
    return Stamp{time};
  }

  void lose(Stamp stamp, uint64_t count, const std::string& cause) {
    const Place place{
        .machine = machine_, .source = source_, .cpu = source_ == "kernel" ? cpu_ : std::nullopt};
    stage_.lose(stamp, lane_of(stage_, place, false, stamp), count, cause);
  }

  // Takes what says where the record belongs, wherever the tracer puts it.
  bool take_place(std::string_view name, const bt_field* field, Place& place) {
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

  void start_draft(const bt_event* event, const bt_field* context) {
    const char* given = bt_event_class_get_name(bt_event_borrow_class_const(event));
    const std::string_view name = given != nullptr ? given : "";
    EventKind kind = EventKind::kInstant;
    for (uint8_t known = 0; ours_ && known <= raw(EventKind::kLast); ++known) {
      if (name_of(EventKind{known}) == text_of(member(context, "kind"))) kind = EventKind{known};
    }
    // LTTng leaves the kernel's subsystem in the name only.
    const size_t subsystem = lttng_kernel_ ? name.find('_') : std::string_view::npos;
    subsystem != std::string_view::npos ? draft_.start(name.substr(0, subsystem), name, kind)
                                        : draft_.start(name, kind);
  }

  void add_event(const bt_event* event) {
    const bt_field* context = bt_event_borrow_common_context_field_const(event);
    const bt_field* payload = bt_event_borrow_payload_field_const(event);
    start_draft(event, context);
    Place place{.machine = machine_, .source = source_, .cpu = cpu_};
    bool is_duration = draft_.kind() == EventKind::kSpan;
    const bool scheduler = lttng_kernel_ && draft_.category() == "sched";
    for_each_member(payload, [&](std::string name, const bt_field* field) {
      if (std::exchange(is_duration, false)) return draft_.set_duration(integer_of(field).value_or(0));
      if (name.starts_with("perf_") && take_place(name, field, place)) return;
      // LTTng's tid is the kernel's pid.
      if (scheduler && name.ends_with("tid")) name[name.size() - 3] = 'p';
      add_field(draft_, name, field);
    });
    for (const bt_field* structure : {context, bt_event_borrow_specific_context_field_const(event)}) {
      for_each_member(structure, [&](const char* name, const bt_field* field) {
        if (!take_place(name, field, place)) add_field(draft_, name, field);
      });
    }
    if (scheduler && draft_.name() == "sched_switch") {
      place.tid = Tid{static_cast<int32_t>(integer_of(member(payload, "prev_tid")).value_or(-1))};
      running_ = Tid{static_cast<int32_t>(integer_of(member(payload, "next_tid")).value_or(-1))};
    }
    if (place.tid == kNoTid) place.tid = running_;
    const Nanos error{ours_ ? integer_of(member(context, "err")).value_or(0) : 0};
    const LaneId lane = lane_of(stage_, place, draft_.category() == kMarkerCategory, last_);
    stage_.add({last_, lane, {}, place.tid, std::clamp(error, 0ns, kNever)}, draft_);
  }

  Stage& stage_;
  std::exception_ptr& failure_;
  const bt_stream_class* class_ = nullptr;
  bool has_clock_ = false;
  bool ours_ = false;
  bool lttng_kernel_ = false;
  std::string machine_;
  std::string source_;
  std::optional<uint32_t> cpu_;
  Tid running_ = kNoTid;
  Stamp last_{};
  Draft draft_;
};

void find_traces(const std::string& folder, int depth, std::vector<std::string>& found) {
  const std::vector<std::string> names = list_folder(folder);
  if (std::find(names.begin(), names.end(), "metadata") != names.end()) return found.push_back(folder);
  for (const std::string& name : names) {
    if (depth < kMaxFolderDepth) find_traces(std::string(folder).append("/").append(name), depth + 1, found);
  }
}

// The library reads on for ever in a packet of metadata that is cut short. The limits of its child would end
// that too, but only after seconds.
void require_whole_metadata(const std::string& folder) {
  constexpr size_t kContentBitsAt = 24;
  constexpr size_t kPacketBitsAt = 28;
  const std::string path = folder + "/metadata";
  const uint64_t size = bytes_in(path);
  const Fd file{::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
  std::string head(kPacketBitsAt + sizeof(uint32_t), '\0');
  for (uint64_t offset = 0;
       ::pread(file.get(), head.data(), head.size(), static_cast<off_t>(offset)) == std::ssize(head);) {
    const uint32_t packet_bytes = load<uint32_t>(head, kPacketBitsAt) / 8;
    if (load<uint32_t>(head, 0) != 0x75d11d57 || packet_bytes < head.size()) return;
    if (offset + load<uint32_t>(head, kContentBitsAt) / 8 > size)
      throw Error(path + " ends in the middle of a packet; copy it again");
    offset += packet_bytes;
  }
}

// The root cause, and the library's error is cleared.
std::string library_error() {
  const Owned<const bt_error, bt_error_release> error{bt_current_thread_take_error()};
  if (!error || bt_error_get_cause_count(error.get()) == 0) return "no reason given";
  return std::string(bt_error_cause_get_message(bt_error_borrow_cause_by_index(error.get(), 0)))
      .substr(0, 200);
}

void require(bool done) {
  if (!done)
    throw Error("libbabeltrace2 cannot read it (" + library_error() + "); `babeltrace2` on it says more");
}

const bt_component_source* add_reader(bt_graph* graph, const bt_plugin* plugin, const std::string& folder) {
  const Owned<bt_value, bt_value_put_ref> parameters{bt_value_map_create()};
  bt_value* inputs = nullptr;
  require(parameters && bt_value_map_insert_empty_array_entry(parameters.get(), "inputs", &inputs) == 0 &&
          bt_value_array_append_string_element(inputs, folder.c_str()) == 0);
  const bt_component_source* reader = nullptr;
  require(bt_graph_add_source_component(
              graph, bt_plugin_borrow_source_component_class_by_name_const(plugin, "fs"), folder.c_str(),
              parameters.get(), BT_LOGGING_LEVEL_NONE, &reader) == 0);
  return reader;
}

// Runs in the child.
void read_ctf(Stage& stage, const std::vector<std::string>& folders) {
  const bt_plugin* found = nullptr;
  if (bt_plugin_find("ctf", BT_FALSE, BT_FALSE, BT_TRUE, BT_TRUE, BT_FALSE, &found) !=
      BT_PLUGIN_FIND_STATUS_OK) {
    throw Error("libbabeltrace2 lacks its CTF plugin; install babeltrace2");
  }
  const Owned<const bt_plugin, bt_plugin_put_ref> plugin{found};
  std::exception_ptr failure;
  std::list<StreamImporter> streams;
  const Owned<bt_graph, bt_graph_put_ref> graph{bt_graph_create(0)};
  require(graph != nullptr);
  for (const std::string& folder : folders) {
    const bt_component_source* reader = add_reader(graph.get(), plugin.get(), folder);
    for (uint64_t port = 0; port < bt_component_source_get_output_port_count(reader); ++port) {
      StreamImporter& stream = streams.emplace_back(stage, failure);
      const bt_component_sink* sink = nullptr;
      require(bt_graph_add_simple_sink_component(graph.get(), std::to_string(streams.size()).c_str(), nullptr,
                                                 StreamImporter::consume, nullptr, &stream, &sink) == 0);
      require(bt_graph_connect_ports(
                  graph.get(), bt_component_source_borrow_output_port_by_index_const(reader, port),
                  bt_component_sink_borrow_input_port_by_index_const(sink, 0), nullptr) == 0);
    }
  }
  const bool done = streams.empty() || bt_graph_run(graph.get()) == BT_GRAPH_RUN_STATUS_OK;
  if (failure) {
    bt_current_thread_clear_error();
    std::rethrow_exception(failure);
  }
  require(done);
}

}  // namespace

void import_ctf(Stage& stage) {
  std::string path = stage.options().path;
  // A file of the trace stands for its folder.
  if (::access((path + "/.").c_str(), F_OK) != 0)
    path = path.find('/') == std::string::npos ? "." : path.substr(0, path.rfind('/') + 1);
  std::vector<std::string> folders;
  find_traces(path, 0, folders);
  if (folders.empty())
    throw Error(
        "a CTF trace is a folder with a file named metadata, and there is none; put that beside the data");

  Confinement limits{"libbabeltrace2"};
  for (const std::string& folder : folders) {
    require_whole_metadata(folder);
    for (const std::string& name : list_folder(folder))
      limits.input_bytes += bytes_in(std::string(folder).append("/").append(name));
  }
  // An event takes at least a bit.
  read_confined(stage, limits, 8 * limits.input_bytes, [&](Stage& its_own) { read_ctf(its_own, folders); });
}

}  // namespace hvtrace::import
