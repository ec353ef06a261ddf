#include "export/thread_sink.hpp"

namespace hvtrace {
namespace {

// Linux's ids stay below 4,194,304; sources with no process are numbered from the middle of a machine's
// range.
constexpr uint64_t kIdsPerMachine = 10'000'000;
constexpr size_t kFullBatchBytes = size_t{256} << 10;

uint64_t id_on(MachineId machine, int32_t id) {
  return raw(machine) * kIdsPerMachine + static_cast<uint32_t>(id);
}

StackId stack_at(uint64_t pid, uint64_t tid) { return StackId{pid << 32 ^ tid}; }

}  // namespace

uint64_t ThreadSink::process_of(const SourceInfo& source) {
  const bool real = source.pid > Pid{0} && source.role != SourceRole::kDevice;
  const uint64_t pid = real ? id_on(source.machine, raw(source.pid))
                            : id_on(source.machine, kIdsPerMachine / 2) + raw(source.id);
  if (named_processes_.insert(pid).second) {
    const bool on_host = source.machine == kHostMachine;
    const std::string& name =
        source.role == SourceRole::kDevice ? devices_.distinct_name(source.id) : source.name;
    name_process(pid, on_host ? name : catalog().machine(source.machine).name + ":" + name);
  }
  return pid;
}

ThreadSink::Thread& ThreadSink::thread_of(const Event& event) {
  const SourceInfo& source = catalog().source_of(event.lane);
  const LaneSpec& lane = catalog().lane(event.lane).spec;
  const bool on_cpu =
      lane.kind == LaneKind::kCpu && catalog().schema(event.schema).kind == EventKind::kInstant;
  const bool real = event.tid > Tid{0} && !on_cpu && lane.kind != LaneKind::kQueue;
  const uint64_t pid = process_of(source);
  const std::pair key{pid, real ? static_cast<uint64_t>(event.tid) : uint64_t{1} << 32 | raw(event.lane)};
  if (const auto found = threads_.find(key); found != threads_.end()) return found->second;

  const ThreadName* known = catalog().thread(source.machine, event.tid);
  std::string name = real                              ? (known != nullptr ? known->name : source.name)
                     : lane.kind == LaneKind::kCpu     ? "CPU " + std::to_string(lane.cpu)
                     : lane.kind == LaneKind::kMarkers ? "hvtrace markers"
                     : lane.name.empty()               ? source.name
                                                       : lane.name;
  // Readers take a tid to be in one process only.
  const bool own_id = real && source.pid > Pid{0} && source.role != SourceRole::kDevice;
  if (real && !own_id) name += " " + std::to_string(raw(event.tid));
  const uint64_t tid = own_id ? id_on(source.machine, raw(event.tid)) : next_made_up_id_++;
  name_thread({pid, tid}, name);
  return threads_.emplace(key, Thread{{pid, tid}, std::move(name)}).first->second;
}

Rows::Id ThreadSink::add_row(Thread& thread) {
  const uint64_t tid = next_made_up_id_++;
  name_thread({thread.place.pid, tid}, thread.name + " (" + std::to_string(++thread.row_count) + ")");
  return Rows::Id{tid};
}

ThreadSink::Place ThreadSink::place_span(Thread& thread, Nanos start, Nanos end) {
  const Rows::Id row = thread.rows.for_span(start, end, [&] { return add_row(thread); });
  return row == Rows::kOwn ? thread.place : Place{thread.place.pid, raw(row)};
}

ThreadSink::Place ThreadSink::place_at_depth(Thread& thread, size_t depth) {
  if (depth < Rows::kDepth) return thread.place;
  return {thread.place.pid, raw(thread.rows.at_depth(depth, [&] { return add_row(thread); }))};
}

// The formats pair by nesting alone, so each slice that this end cuts off gets an end of its own first.
void ThreadSink::add_end(Thread& thread, Item item) {
  const StackId stack = stack_at(thread.place.pid, thread.place.tid);
  const auto ended = slices_.end(stack, item.event.schema);
  const size_t depth = slices_.depth_of(stack);
  for (size_t inner = ended.cut_off.size(); inner > 0; --inner) {
    const Schema& begin = catalog().schema(ended.cut_off[inner - 1].schema);
    add({item.event,
         {begin.category, begin.name, EventKind::kEnd},
         EventKind::kEnd,
         place_at_depth(thread, depth + inner)});
    if (out.size() >= kFullBatchBytes) flush();
  }
  if (ended.was_open) {
    item.place = place_at_depth(thread, depth);
  } else {
    item.kind = EventKind::kInstant;
  }
  add(item);
}

void ThreadSink::consume(std::span<const Event> events) {
  for (const Event& event : events) {
    const Schema& schema = catalog().schema(event.schema);
    Thread& thread = thread_of(event);
    Item item{event, schema, schema.kind, thread.place};
    if (schema.kind == EventKind::kSpan)
      item.place = place_span(thread, event.time, event.time + event.duration());
    if (schema.kind == EventKind::kBegin) {
      const StackId stack = stack_at(thread.place.pid, thread.place.tid);
      item.place = place_at_depth(thread, slices_.depth_of(stack));
      slices_.begin(stack, event.schema);
    }
    if (const auto flow = schema.find(FieldType::kFlow)) item.flow_id = event.payload[*flow];
    // Both formats tie flows to slices only.
    if (item.flow_id != 0 && (schema.kind == EventKind::kBegin || schema.kind == EventKind::kSpan)) {
      item.flow = flows_.note(item.flow_id, event.time) ? Flow::kStarts : Flow::kContinues;
    }
    schema.kind == EventKind::kEnd ? add_end(thread, item) : add(item);
    if (out.size() >= kFullBatchBytes) flush();
  }
}

void ThreadSink::flush() {
  file_.write(out);
  out.clear();
}

}  // namespace hvtrace
