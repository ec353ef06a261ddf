#include "export/perfetto/kernel_slices.hpp"

namespace hvtrace::perfetto {

// Two events whose names start so.
struct KernelSlices::Pair {
  std::string_view begin;
  std::string_view end;
  std::string_view name;  // With none, the rest of the begin's name.
  bool on_thread;         // Otherwise on its CPU's track of timers.
};

namespace {

constexpr KernelSlices::Pair kKernelPairs[] = {
    {"irq_vectors:local_timer_entry", "irq_vectors:local_timer_exit", "local timer", false},
    {"timer:hrtimer_expire_entry", "timer:hrtimer_expire_exit", "hrtimer", false},
    {"timer:timer_expire_entry", "timer:timer_expire_exit", "timer", false},
    {"vmscan:mm_vmscan_memcg_reclaim_begin", "vmscan:mm_vmscan_memcg_reclaim_end", "mm_vmscan_memcg_reclaim",
     true},
    {"syscalls:sys_enter_", "syscalls:sys_exit_", "", true},
};

// A tracker keeps every request, so it starts anew when none is in flight, and at the latest after so many.
constexpr size_t kMostTrackedRequests = size_t{1} << 16;
// Threads that end inside a call leave it open.
constexpr size_t kMostOpenPairs = size_t{1} << 16;
constexpr uint64_t kSectorBytes = 512;

}  // namespace

void KernelSlices::add_schema(const Schema& schema) {
  Edge& edge = edges_.emplace_back(Edge{EventRole(schema).block});
  // Perfetto draws a call that has its number.
  has_raw_calls_ |= schema.category == "raw_syscalls";
  if (schema.category == "syscalls" && schema.find("nr") == 0) return;
  const std::string name = schema.full_name();
  for (const Pair& pair : kKernelPairs) {
    if (!name.starts_with(pair.begin) && !name.starts_with(pair.end)) continue;
    edge.pair = &pair;
    edge.begins = name.starts_with(pair.begin);
  }
}

std::string KernelSlices::name_of(const Event& begin, const Pair& pair) const {
  const Schema& schema = catalog_.schema(begin.schema);
  if (pair.name.empty()) return "sys_" + schema.full_name().substr(pair.begin.size());
  for (const char* field : {"function_name", "function"}) {
    const auto index = schema.find(field);
    if (index && schema.fields[*index].type == FieldType::kString && begin.payload[*index] > 0)
      return std::string(pair.name).append(" ").append(begin.text(schema, *index));
  }
  return std::string(pair.name);
}

void KernelSlices::add_edge(const Event& event, const Edge& edge) {
  const MachineId machine = catalog_.source_of(event.lane).machine;
  if (edge.block) return add_block(machine, event, *edge.block);
  if (has_raw_calls_ && edge.pair->name.empty()) return;
  const uint32_t cpu = catalog_.lane(event.lane).spec.cpu;
  const Place place{machine, edge.pair, edge.pair->on_thread ? raw(event.tid) : int64_t{cpu}};
  if (edge.begins) {
    if (open_.size() == kMostOpenPairs) open_.clear();
    open_.insert_or_assign(place, Open{event.time, name_of(event, *edge.pair)});
    return;
  }
  const auto begun = open_.extract(place);
  if (!begun || begun.mapped().start > event.time) return;
  events_.add_derived(
      edge.pair->on_thread ? tracks_.kernel_thread(machine, event.tid) : tracks_.timers(machine, cpu),
      "hvtrace.kernel", begun.mapped().name, begun.mapped().start, event.time);
}

void KernelSlices::add_block(MachineId machine, const Event& event, const EventRole::Block& fields) {
  constexpr std::array<std::string_view, 4> kOperations{"read", "write", "flush", "request"};
  BlockTracker& tracker = disks_[machine];
  const std::optional<size_t> completed = tracker.update(catalog_, event, fields);
  const BlockRequest request = completed ? tracker.requests()[*completed] : BlockRequest{};
  if (!tracker.has_requests_in_flight() || tracker.requests().size() == kMostTrackedRequests) tracker = {};
  if (request.start == -kNever || request.start > request.end) return;
  std::string name(kOperations.at(raw(request.operation)));
  if (request.sectors > 0) name += " " + format_size(request.sectors * kSectorBytes);
  const ThreadName* thread = catalog_.thread(machine, request.submitter);
  const std::string submitter =
      (thread != nullptr ? thread->name : "thread") + " " + std::to_string(raw(request.submitter));
  events_.add_derived(tracks_.row_for(tracks_.disk(machine, request.disk), request.start, request.end),
                      "hvtrace.block", name, request.start, request.end, {{"submitter", submitter}});
}

void KernelSlices::note_gap(LaneId lane) {
  if (catalog_.source_of(lane).role != SourceRole::kKernel) return;
  const MachineId machine = catalog_.source_of(lane).machine;
  disks_.erase(machine);
  std::erase_if(open_, [&](const auto& one) { return std::get<MachineId>(one.first) == machine; });
}

}  // namespace hvtrace::perfetto
