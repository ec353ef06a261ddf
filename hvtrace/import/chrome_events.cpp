#include "import/chrome_events.hpp"

#include "base/text.hpp"
#include "import/places.hpp"

namespace hvtrace::import {
namespace {

bool is_any(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::find(choices.begin(), choices.end(), text) != choices.end();
}

// rocprof numbers its sections as processes: 1 has the copies, 5 the barriers, and the GPUs follow.
bool is_rocprof_command(const JsonObject& event) {
  if (event.find("args.BeginNs") == nullptr) return false;
  const std::string_view section = event.text("pid");
  return section == "1" ||
         (section != "5" && (event.find("args.dev-id") != nullptr || event.find("args.gpu-id") != nullptr));
}

std::string_view id_of(const JsonObject& event) {
  for (const std::string_view key : {"id", "id2.local"}) {
    if (event.find(key) != nullptr) return event.text(key);
  }
  return event.text("id2.global");
}

}  // namespace

std::string_view ChromeEvents::add(const JsonObject& event) {
  const std::string_view phase = event.text("ph");
  if (phase.size() != 1) return "the event has no \"ph\"";
  if (phase == "M") return add_metadata(event);
  const std::string_view category = event.text("cat");
  const bool is_flow = is_any(phase, {"s", "t", "f"});
  // PyTorch's flows repeat the `correlation` of the slices that they join, which is where they go.
  if (is_flow && is_any(category, {"ac2g", "async_cpu_to_gpu"})) return {};
  const auto time = parse_scaled(event.text("ts"), 3);
  if (!time) return "the event's \"ts\" is missing, or is not a number of microseconds";
  const auto duration = parse_scaled(event.text("dur"), 3);
  if (phase == "X" && event.find("dur") != nullptr && !duration) return "the event's \"dur\" is not a number";

  // A complete event with no length was still going on when the trace ended.
  const EventKind kind = phase == "X" && duration && *duration >= 0 ? EventKind::kSpan
                         : is_any(phase, {"X", "B", "b", "S"})      ? EventKind::kBegin
                         : is_any(phase, {"E", "e", "F"})           ? EventKind::kEnd
                         : phase == "C"                             ? EventKind::kCounter
                                                                    : EventKind::kInstant;
  const bool is_series = kind == EventKind::kCounter && !id_of(event).empty();
  draft_.start(category, is_series ? series_name(event.text("name"), id_of(event)) : event.text("name"),
               kind);
  if (kind == EventKind::kSpan) draft_.set_duration(duration.value_or(0));
  Staged record = place(event, category, is_any(phase, {"b", "e", "n", "S", "F", "T", "p"}));
  record.stamp = Stamp{*time};
  add_arguments(event, record);
  if (is_flow && category == "DataFlow" && event.text("name") == "dep") return link_rocprof(event, record);
  add_flow(event, is_flow);
  if (is_any(phase, {"b", "e", "S", "F"})) {
    const bool local = event.find("id2.local") != nullptr;
    async_.add(record, draft_, std::string(local ? event.text("pid") : "") + ":" + std::string(id_of(event)));
  } else {
    stage_.add(record, draft_);
  }
  return {};
}

void ChromeEvents::finish() {
  async_.finish();
  if (rocprof_call_) stage_.add(*rocprof_call_, rocprof_draft_);
  for (Stage::Source& source : stage_.sources) {
    const auto name = process_names_.find(source.info.pid);
    if (name != process_names_.end()) source.info.name = name->second;
  }
}

// A process or thread may go by a name, or by a negative number, where an id belongs.
int32_t ChromeEvents::id_for(std::string_view text) {
  if (const auto number = parse_id(text)) return fold_id(*number);
  if (text.empty()) return -1;
  const auto next = static_cast<int32_t>((1U << 29) + made_up_ids_.size());
  const auto [entry, is_new] = made_up_ids_.try_emplace(std::string(text), next);
  if (is_new) stage_.count_name(text.size());
  return entry->second;
}

// Here a thread's id counts only within its process, and in a trace within its machine. So a second process
// that uses an id gets another.
Tid ChromeEvents::thread_for(Pid pid, std::string_view text) {
  const Tid tid{id_for(text)};
  if (tid == kNoTid) return tid;
  const auto [owner, is_new] = owners_.try_emplace(tid, pid);
  if (is_new) stage_.count_name(0);
  if (owner->second == pid) return tid;
  const Tid other{id_for("thread " + std::to_string(raw(tid)) + " of " + std::to_string(raw(pid)))};
  if (stage_.thread(machine_, other) == nullptr)
    stage_.name_thread(machine_, {other, pid, "thread " + std::string(text)});
  return other;
}

std::string_view ChromeEvents::add_metadata(const JsonObject& event) {
  const Pid pid{id_for(event.text("pid"))};
  const std::string name(event.text("args.name").substr(0, kMaxNameBytes));
  if (event.text("name") == "process_name" && !name.empty()) stage_.set_name(process_names_, pid, name);
  // PyTorch numbers its GPUs as processes from 0, and their streams as threads.
  if (event.text("name") == "thread_name" && pid > Pid{0} && !name.starts_with("stream ")) {
    stage_.name_thread(machine_, {thread_for(pid, event.text("tid")), pid, name});
  }
  if (event.text("name") == "trace_buffer_overflowed") {
    const Stamp stamp{parse_scaled(event.text("args.overflowed_at_ts"), 3)
                          .value_or(stage_.empty() ? 0 : raw(stage_.last()))};
    stage_.lose(stamp, place(event, "", true).lane, 0, "trace buffer overflowed");
  }
  return {};
}

Staged ChromeEvents::place(const JsonObject& event, std::string_view category, bool async) {
  const std::string_view process = event.text("pid");
  const std::string_view thread = event.text("tid");
  const bool command =
      is_any(category, {"kernel", "gpu_memcpy", "gpu_memset", "Kernel", "Memcpy", "Memset"}) &&
      event.find("args.stream") != nullptr;
  if (command || is_any(category, {"cuda_sync", "gpu_user_annotation"})) {
    const SourceId gpu = stage_.source(machine_, "GPU " + std::string(process), SourceRole::kDevice);
    // Waits and annotations are not work, so they stay off the queue.
    if (!command) return {.lane = stage_.lane(gpu, {}, id_for(thread)), .tid = Tid{id_for(thread)}};
    return {.lane = stage_.lane(gpu, {LaneKind::kQueue, "stream " + std::string(event.text("args.stream"))})};
  }
  const Pid pid{id_for(process)};
  if (is_rocprof_command(event)) {
    const SourceId gpu =
        stage_.source(machine_, "GPU section " + std::string(process), SourceRole::kDevice, pid);
    const std::string_view queue =
        event.find("args.queue-id") != nullptr ? event.text("args.queue-id") : thread;
    return {.lane = stage_.lane(gpu, {LaneKind::kQueue, "queue " + std::string(queue)})};
  }
  const bool named = !process.empty() && !parse_scaled(process, 0);
  const SourceId source = stage_.source(machine_, named ? process : stem_, SourceRole::kProcess, pid);
  const Tid tid = async ? kNoTid : thread_for(pid, thread);
  if (tid != kNoTid && !parse_scaled(thread, 0))
    stage_.name_thread(machine_, {tid, pid, std::string(thread)});
  return {.lane = stage_.lane(source, {}, raw(tid)), .tid = tid};
}

void ChromeEvents::add_arguments(const JsonObject& event, Staged& record) {
  constexpr std::string_view kPrefix = "args.";
  // A counter of our own export has its bound beside its arguments.
  record.error = Nanos{std::max<int64_t>(0, parse_scaled(event.text("error_ns"), 0).value_or(0))};
  for (const JsonObject::Member& member : event.members()) {
    if (!member.key.starts_with(kPrefix)) continue;
    const std::string_view name = std::string_view(member.key).substr(kPrefix.size());
    // Our own export's bound.
    const auto error =
        is_any(name, {"error_ns", "end_error_ns"}) ? parse_scaled(member.text, 0) : std::nullopt;
    if (error && *error >= 0) {
      record.error = Nanos{*error};
    } else if (const auto flow =
                   stage_.is_own_export && name == "flow" ? parse_id(member.text) : std::nullopt) {
      draft_.add(name, FieldType::kFlow, *flow);
    } else {
      member.add_to(draft_, name);
    }
  }
}

uint64_t ChromeEvents::rocprof_flow(const JsonObject& event) const {
  return private_flow(stage_, event.text("pid"), event.text("ts"));
}

// rocprof draws each arrow as two events in a row: one at the call, and one at the place and the time at
// which the command starts. So the first is kept, and given that command's flow.
std::string_view ChromeEvents::link_rocprof(const JsonObject& event, const Staged& record) {
  const bool starts = event.text("ph") == "s";
  if (rocprof_call_ && !starts) rocprof_draft_.add("flow", FieldType::kFlow, rocprof_flow(event));
  if (rocprof_call_) stage_.add(*rocprof_call_, rocprof_draft_);
  rocprof_call_ = starts ? std::optional(record) : std::nullopt;
  if (starts) std::swap(draft_, rocprof_draft_);
  return {};
}

void ChromeEvents::add_flow(const JsonObject& event, bool is_flow) {
  const auto link = [&](std::string_view scope, std::string_view id) {
    if (!id.empty()) draft_.add("flow", FieldType::kFlow, private_flow(stage_, scope, id));
  };
  if (is_flow) return link(event.text("cat"), id_of(event));
  if (is_rocprof_command(event)) return draft_.add("flow", FieldType::kFlow, rocprof_flow(event));
  if (const std::string_view id = event.text("bind_id"); stage_.is_own_export && id.starts_with("0x"))
    return draft_.add("flow", FieldType::kFlow, parse_integer<uint64_t>(id.substr(2), 16).value_or(0));
  if (event.find("bind_id") != nullptr) return link("bind_id", event.text("bind_id"));
  if (draft_.kind() == EventKind::kSpan && !stage_.is_own_export)
    link("correlation", event.text("args.correlation"));
}

}  // namespace hvtrace::import
