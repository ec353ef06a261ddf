// Chrome's Trace Event Format, as browsers, compilers and PyTorch write it.
#include "base/error.hpp"
#include "base/text.hpp"
#include "import/async_slices.hpp"
#include "import/importers.hpp"
#include "import/json_object.hpp"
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

// Turns events into records.
class EventImporter {
 public:
  explicit EventImporter(Stage& stage) : stage_(stage), machine_(stage.machine()), async_(stage) {}

  // Returns what is wrong with it, or nothing.
  std::string_view add(const JsonObject& event) {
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
    if (phase == "X" && event.find("dur") != nullptr && !duration)
      return "the event's \"dur\" is not a number";

    // A complete event with no length was still going on when the trace ended.
    const EventKind kind = phase == "X" && duration && *duration >= 0 ? EventKind::kSpan
                           : is_any(phase, {"X", "B", "b", "S"})      ? EventKind::kBegin
                           : is_any(phase, {"E", "e", "F"})           ? EventKind::kEnd
                           : phase == "C"                             ? EventKind::kCounter
                                                                      : EventKind::kInstant;
    draft_.start(category, event.text("name"), kind);
    if (kind == EventKind::kSpan) draft_.set_duration(duration.value_or(0));
    Staged record = place(event, category, is_any(phase, {"b", "e", "n", "S", "F", "T", "p"}));
    record.stamp = Stamp{*time};
    add_arguments(event, record);
    if (is_flow && category == "DataFlow" && event.text("name") == "dep") return link_rocprof(event, record);
    add_flow(event, is_flow);
    if (is_any(phase, {"b", "e", "S", "F"})) {
      const bool local = event.find("id2.local") != nullptr;
      async_.add(record, draft_,
                 std::string(local ? event.text("pid") : "") + ":" + std::string(id_of(event)));
    } else {
      stage_.add(record, draft_);
    }
    return {};
  }

  void finish() {
    async_.finish();
    if (rocprof_call_) stage_.add(*rocprof_call_, rocprof_draft_);
    for (Stage::Source& source : stage_.sources) {
      const auto name = process_names_.find(source.info.pid);
      if (name != process_names_.end()) source.info.name = name->second;
    }
  }

 private:
  static std::string_view id_of(const JsonObject& event) {
    for (const std::string_view key : {"id", "id2.local"}) {
      if (event.find(key) != nullptr) return event.text(key);
    }
    return event.text("id2.global");
  }

  // A process or thread may go by a name, or by a negative number, where an id belongs.
  int32_t id_for(std::string_view text) {
    if (const auto number = parse_id(text)) return fold_id(*number);
    if (text.empty()) return -1;
    const auto next = static_cast<int32_t>((1U << 29) + made_up_ids_.size());
    const auto [entry, is_new] = made_up_ids_.try_emplace(std::string(text), next);
    if (is_new) stage_.count_name(text.size());
    return entry->second;
  }

  std::string_view add_metadata(const JsonObject& event) {
    const Pid pid{id_for(event.text("pid"))};
    const std::string name(event.text("args.name").substr(0, kMaxNameBytes));
    if (event.text("name") == "process_name" && !name.empty()) stage_.set_name(process_names_, pid, name);
    // PyTorch numbers its GPUs as processes from 0, and their streams as threads.
    if (event.text("name") == "thread_name" && pid > Pid{0} && !name.starts_with("stream ")) {
      stage_.name_thread(machine_, {Tid{id_for(event.text("tid"))}, pid, name});
    }
    if (event.text("name") == "trace_buffer_overflowed") {
      const Stamp stamp{parse_scaled(event.text("args.overflowed_at_ts"), 3)
                            .value_or(stage_.empty() ? 0 : raw(stage_.last()))};
      stage_.lose(stamp, place(event, "", true).lane, 0, "trace buffer overflowed");
    }
    return {};
  }

  Staged place(const JsonObject& event, std::string_view category, bool async) {
    const std::string_view process = event.text("pid");
    const std::string_view thread = event.text("tid");
    const bool command =
        is_any(category, {"kernel", "gpu_memcpy", "gpu_memset", "Kernel", "Memcpy", "Memset"}) &&
        event.find("args.stream") != nullptr;
    if (command || is_any(category, {"cuda_sync", "gpu_user_annotation"})) {
      const SourceId gpu = stage_.source(machine_, "GPU " + std::string(process), SourceRole::kDevice);
      // Waits and annotations are not work, so they stay off the queue.
      if (!command) return {.lane = stage_.lane(gpu, {}, id_for(thread)), .tid = Tid{id_for(thread)}};
      return {.lane =
                  stage_.lane(gpu, {LaneKind::kQueue, "stream " + std::string(event.text("args.stream"))})};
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
    const Tid tid = async ? kNoTid : Tid{id_for(thread)};
    if (tid != kNoTid && !parse_scaled(thread, 0))
      stage_.name_thread(machine_, {tid, pid, std::string(thread)});
    return {.lane = stage_.lane(source, {}, raw(tid)), .tid = tid};
  }

  void add_arguments(const JsonObject& event, Staged& record) {
    constexpr std::string_view kPrefix = "args.";
    for (const JsonObject::Member& member : event.members()) {
      if (!member.key.starts_with(kPrefix)) continue;
      const std::string_view name = std::string_view(member.key).substr(kPrefix.size());
      // Our own export's bound.
      const auto error =
          is_any(name, {"error_ns", "end_error_ns"}) ? parse_scaled(member.text, 0) : std::nullopt;
      if (error && *error >= 0) {
        record.error = Nanos{*error};
      } else {
        member.add_to(draft_, name);
      }
    }
  }

  uint64_t rocprof_flow(const JsonObject& event) const {
    return private_flow(stage_, event.text("pid"), event.text("ts"));
  }

  // rocprof draws each arrow as two events in a row: one at the call, and one at the place and the time at
  // which the command starts. So the first is kept, and given that command's flow.
  std::string_view link_rocprof(const JsonObject& event, const Staged& record) {
    const bool starts = event.text("ph") == "s";
    if (rocprof_call_ && !starts) rocprof_draft_.add("flow", FieldType::kFlow, rocprof_flow(event));
    if (rocprof_call_) stage_.add(*rocprof_call_, rocprof_draft_);
    rocprof_call_ = starts ? std::optional(record) : std::nullopt;
    if (starts) std::swap(draft_, rocprof_draft_);
    return {};
  }

  void add_flow(const JsonObject& event, bool is_flow) {
    const auto link = [&](std::string_view scope, std::string_view id) {
      if (!id.empty()) draft_.add("flow", FieldType::kFlow, private_flow(stage_, scope, id));
    };
    if (is_flow) return link(event.text("cat"), id_of(event));
    if (is_rocprof_command(event)) return draft_.add("flow", FieldType::kFlow, rocprof_flow(event));
    if (event.find("bind_id") != nullptr) return link("bind_id", event.text("bind_id"));
    if (draft_.kind() == EventKind::kSpan) link("correlation", event.text("args.correlation"));
  }

  Stage& stage_;
  MachineId machine_;
  std::string stem_ = stage_.options().stem();
  AsyncSlices async_;
  Draft draft_;
  std::optional<Staged> rocprof_call_;
  Draft rocprof_draft_;
  std::unordered_map<std::string, int32_t> made_up_ids_;
  std::map<Pid, std::string> process_names_;
};

// Walks the outer array or object by hand, since writers that die leave them open.
class FileWalker {
 public:
  FileWalker(ByteStream& bytes, Stage& stage) : bytes_(bytes), stage_(stage), events_(stage) {}

  void walk() {
    bytes_.skip_byte_order_mark();
    if (accept('[')) {
      walk_events();
    } else if (accept('{')) {
      walk_members();
    } else {
      fail("A trace starts with [ or {");
    }
    if (next()) fail("Something follows the trace");
    events_.finish();
  }

 private:
  // The next byte that is not a space or a comma.
  std::optional<char> next() {
    for (std::string_view ahead; !(ahead = bytes_.peek(1)).empty(); bytes_.skip(1)) {
      if (std::string_view(" \t\r\n,\0\x1a", 7).find(ahead.front()) == std::string_view::npos)
        return ahead.front();
      line_ += ahead.front() == '\n' ? 1U : 0U;
    }
    return std::nullopt;
  }

  bool accept(char sign) {
    if (next() != sign) return false;
    bytes_.skip(1);
    return true;
  }

  std::string where() const {
    return "line " + std::to_string(line_) + ", byte " + std::to_string(bytes_.offset());
  }
  [[noreturn]] void fail(std::string_view problem) const {
    throw Error(where() + ": it is not JSON (" + std::string(problem) +
                "); mend it there, or cut the file there");
  }

  // False at the end of the file, even in the middle of a value.
  bool read_value() {
    if (!next()) return false;
    const std::string_view problem = reader_.read_value(bytes_, line_, value_);
    if (problem.empty()) return true;
    // RapidJSON stops at the start of a word or an escape that it cannot finish.
    if (const size_t left = bytes_.peek(8).size(); left < 8) {
      bytes_.skip(left);
      stage_.warn("it ends in the middle of a value, at " + where() + "; all before that was read");
      return false;
    }
    fail(problem);
  }

  void walk_events() {
    while (!accept(']') && read_value()) {
      // Some writers end the array with {}.
      if (value_.members().empty()) continue;
      if (const std::string_view problem = events_.add(value_); !problem.empty())
        stage_.reject(where(), std::string(problem));
    }
  }

  void walk_members() {
    bool found = false;
    while (!accept('}') && read_value()) {
      const std::string key(value_.text(""));
      if (!accept(':') && next()) fail("A colon is missing");
      if (key == "traceEvents" && accept('[')) {
        found = true;
        walk_events();
      } else if (read_value() && key == "baseTimeNanoseconds") {
        const auto base = parse_scaled(value_.text(""), 0);
        if (!base) fail("baseTimeNanoseconds is not a number");
        stage_.clock.origin = Nanos{*base};
      } else if (key == "systemTraceEvents" && !value_.text("").empty()) {
        stage_.warn(
            "its systemTraceEvents are text, and were not read; merge the trace.dat that they came from");
      }
    }
    if (!found)
      throw Error("it has no \"traceEvents\" array; if it has one record a line, give --format jsonl");
  }

  ByteStream& bytes_;
  Stage& stage_;
  EventImporter events_;
  JsonReader reader_;
  JsonObject value_;
  uint64_t line_ = 1;
};

}  // namespace

void import_chrome(ByteStream& bytes, Stage& stage) { FileWalker(bytes, stage).walk(); }

}  // namespace hvtrace::import
