// Text that programs wrote to the kernel's trace_marker file.
#include "model/trace_markers.hpp"

#include "import/async_slices.hpp"
#include "import/meaning/meaning.hpp"
#include "record/catalog.hpp"

namespace hvtrace::import {
namespace {

class TraceMarkers final : public Interpreter {
 public:
  explicit TraceMarkers(Stage& stage) : stage_(stage) {}

  bool wants(const Schema& schema) const override { return schema.full_name() == kPrintEvent; }

  void take(const Event& record, const Schema& schema) override {
    using Phase = TraceMarker::Phase;
    const auto marker = TraceMarker::parse(text_in(record, schema, "buf"));
    if (!marker) return;
    const bool async = marker->phase == Phase::kAsyncBegin || marker->phase == Phase::kAsyncEnd;
    const EventKind kind =
        marker->phase == Phase::kBegin || marker->phase == Phase::kAsyncBegin ? EventKind::kBegin
        : marker->phase == Phase::kEnd || marker->phase == Phase::kAsyncEnd   ? EventKind::kEnd
        : marker->phase == Phase::kCounter                                    ? EventKind::kCounter
                                                                              : EventKind::kInstant;
    draft_.start(kTraceMarkerCategory, marker->name, kind);
    if (kind == EventKind::kCounter) add_value(marker->number);
    const MachineId machine = stage_.machine_of(record.lane);
    const Tid tid = async ? kNoTid : record.tid;
    const SourceId source =
        async ? source_of(machine, marker->pid, record.tid) : source_of_thread(machine, marker->pid, tid);
    const Staged derived{stamp_of(record), stage_.lane(source, {}, raw(tid)), {}, tid, record.error};
    if (!async) return stage_.add(derived, draft_);
    async_.add(derived, draft_, std::to_string(raw(source)) + ":" + std::string(marker->number));
  }

  void finish() override { async_.finish(); }

 private:
  void add_value(std::string_view text) {
    if (const auto whole = parse_integer<int64_t>(text)) return draft_.add("value", FieldType::kInt, *whole);
    double real = 0;
    std::from_chars(text.data(), text.data() + text.size(), real);
    draft_.add("value", FieldType::kFloat, real);
  }

  // It is named as its process is, since viewers take a process's name from there.
  SourceId source_of(MachineId machine, Pid pid, Tid writer) {
    const ThreadName* named = stage_.thread(machine, Tid{raw(pid)});
    if (named == nullptr || named->name.empty()) named = stage_.thread(machine, writer);
    const auto [entry, is_new] = processes_.try_emplace({machine, pid});
    if (is_new)
      entry->second =
          stage_.source(machine, named != nullptr && !named->name.empty() ? named->name : "trace markers",
                        SourceRole::kProcess, pid);
    return entry->second;
  }

  // A thread keeps its source, since an end need not name a process. The kernel's own word for the process is
  // the better one: a program in a container writes its pid there.
  SourceId source_of_thread(MachineId machine, Pid written, Tid tid) {
    if (const auto known = threads_.find(thread_key(machine, tid)); known != threads_.end())
      return known->second;
    const ThreadName* thread = stage_.thread(machine, tid);
    const Pid pid = thread != nullptr && thread->pid != kNoPid ? thread->pid : written;
    const SourceId source = source_of(machine, pid, tid);
    if (pid == kNoPid) return source;
    stage_.learn_thread(machine, {tid, pid, ""}, stage_.first());
    return threads_[thread_key(machine, tid)] = source;
  }

  Stage& stage_;
  AsyncSlices async_{stage_};
  std::map<std::pair<MachineId, Pid>, SourceId> processes_;
  std::unordered_map<uint64_t, SourceId> threads_;
  Draft draft_;
};

}  // namespace

std::unique_ptr<Interpreter> interpret_trace_markers(Stage& stage) {
  return std::make_unique<TraceMarkers>(stage);
}

}  // namespace hvtrace::import
