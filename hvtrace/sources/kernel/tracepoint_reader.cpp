#include "sources/kernel/tracepoint_reader.hpp"

#include <sched.h>

#include <algorithm>

#include "base/error.hpp"
#include "sources/kernel/event_sets.hpp"

namespace hvtrace {
namespace {

constexpr std::string_view kCreationEvent = "task:task_newtask";
constexpr std::string_view kRenameEvent = "task:task_rename";
constexpr size_t kNamesPerMessage = 4096;
// For a stack, or for the event that tells whose a thread is. The watermark trails by more.
constexpr Nanos kPatience = 20ms;

}  // namespace

bool TracepointReader::names_threads(const std::string& name) {
  return name == kCreationEvent || name == kRenameEvent;
}

void TracepointReader::open(const TraceBuffers& buffers, const std::vector<uint32_t>& cpus,
                            uint32_t first_lane) {
  for (const uint32_t number : cpus) {
    const LocalLaneId lane{first_lane + number};
    if (std::none_of(cpus_.begin(), cpus_.end(), [&](const Cpu& cpu) { return cpu.lane == lane; }))
      cpus_.push_back({lane, number, {buffers, "per_cpu/cpu" + std::to_string(number)}});
  }
}

void TracepointReader::announce() {
  if (!std::exchange(announced_, true)) report_(source_);
  for (Cpu& cpu : cpus_) {
    if (!std::exchange(cpu.announced, true))
      report_(wire::LaneAdded{source_.source, cpu.lane, {LaneKind::kCpu, {}, cpu.number}});
  }
}

LocalSchemaId TracepointReader::define(const Schema& schema) {
  for (auto [known, end] = schemas_.equal_range(schema.full_name()); known != end; ++known) {
    if (known->second.first == schema) return known->second.second;
  }
  if (schemas_.size() == kMaxSchemasPerSource) throw Error("there have been 65,535 different events");
  const LocalSchemaId id{static_cast<uint16_t>(schemas_.size())};
  schemas_.emplace(schema.full_name(), std::pair(schema, id));
  report_(wire::SchemaAdded{source_.source, id, schema});
  return id;
}

void TracepointReader::use(std::shared_ptr<const Tracepoint> tracepoint, const Use& use) {
  Schema schema = tracepoint->schema();
  if (use.stack) schema.fields.push_back({std::string(kStackField), FieldType::kString});
  const std::string name = schema.full_name();
  const Naming naming = name == kCreationEvent ? Naming::kCreation
                        : name == kRenameEvent ? Naming::kRename
                                               : Naming::kNone;
  const size_t type = tracepoint->type();
  by_type_.resize(std::max(by_type_.size(), type + 1));
  by_type_[type] = std::make_shared<Known>(Known{std::move(tracepoint), use, naming, passes_any_pid(name),
                                                 use.recorded ? define(schema) : LocalSchemaId{}});
}

void TracepointReader::name_stacks(const Tracepoint& entries, StackNames names) {
  stack_type_ = entries.type();
  stack_names_ = std::move(names);
}

void TracepointReader::name_all_threads() {
  threads_.scan_all();
  report_names();
}

void TracepointReader::report_names() {
  const std::vector<ThreadName> news = threads_.take_news();
  for (std::span<const ThreadName> left = news; !left.empty();) {
    const auto part = left.first(std::min(left.size(), kNamesPerMessage));
    report_(wire::ThreadNames{{part.begin(), part.end()}});
    left = left.subspan(part.size());
  }
}

void TracepointReader::learn_name(const Known& event, Ticks when, Tid running) {
  const Schema& schema = event.tracepoint->schema();
  const auto name_field = schema.find(event.naming == Naming::kCreation ? "comm" : "newcomm");
  if (!name_field) return;
  const std::string_view name(values_[*name_field].bytes, values_[*name_field].slot);
  // Some kernels leave the pid out of task_rename.
  const auto pid_field = schema.find("pid");
  const Tid subject = pid_field ? Tid{static_cast<int32_t>(values_[*pid_field].slot)} : running;
  if (event.naming == Naming::kRename) {
    threads_.renamed(when, subject, name);
  } else if (const auto flags = schema.find("clone_flags")) {
    threads_.created(when, subject, running, (values_[*flags].slot & CLONE_THREAD) != 0, name);
  }
}

TracepointReader::Owner TracepointReader::owner_of(const Known& event, Tid tid) {
  const Pid pid = threads_.seen(tid);
  if (processes_.empty() || event.for_any_pid) return Owner::kChosen;
  if (pid == kNoPid) return Owner::kUnknown;
  return std::find(processes_.begin(), processes_.end(), pid) != processes_.end() ? Owner::kChosen
                                                                                  : Owner::kOther;
}

void TracepointReader::take_stack(Cpu& cpu, std::string_view entry) {
  auto* item = cpu.backlog.owner_of(entry);
  if (item != nullptr) item->stack = stack_names_->describe(Tracepoint::addresses_of(entry));
  cpu.backlog.stop_awaiting(Tracepoint::depth_of(entry));
}

void TracepointReader::take(Cpu& cpu, const CpuBuffer::Entry& entry) {
  const size_t type =
      entry.bytes.size() >= Tracepoint::kCommonBytes ? Tracepoint::type_of(entry.bytes) : SIZE_MAX;
  if (type == stack_type_) return take_stack(cpu, entry.bytes);
  const Known* event = type < by_type_.size() ? by_type_[type].get() : nullptr;
  if (event == nullptr || !event->tracepoint->decode(entry.bytes, values_)) {
    // Counted but absent, which the merger books as malformed.
    ++cpu.chunk.count;
    return;
  }
  if (!cpu.backlog.empty()) cpu.backlog.stop_awaiting(Tracepoint::depth_of(entry.bytes));
  const Tid tid = Tracepoint::tid_of(entry.bytes);
  const Use& use = event->use;
  if (event->naming != Naming::kNone) learn_name(*event, entry.ticks, tid);
  if (use.device != nullptr) use.device->add(use.device_schema, as_nanos(entry.ticks), values_);
  const Owner owner = use.recorded ? owner_of(*event, tid) : Owner::kOther;
  if (owner == Owner::kChosen && !use.stack && cpu.backlog.empty()) {
    cpu.chunk.append(entry.ticks, {.tid = tid, .schema = event->schema}, values_);
  } else if (owner != Owner::kOther) {
    cpu.backlog.push(entry, by_type_[type], use.stack);
  }
}

// What has waited in vain goes out without a stack, or as if its process were a chosen one.
void TracepointReader::release(Cpu& cpu, Ticks give_up_before) {
  for (; !cpu.backlog.empty(); cpu.backlog.pop()) {
    const auto& item = cpu.backlog.front();
    const Tid tid = Tracepoint::tid_of(item.bytes);
    const Owner owner = owner_of(*item.event, tid);
    if (owner == Owner::kOther) continue;
    if ((item.awaits_stack || owner == Owner::kUnknown) && item.ticks >= give_up_before) break;
    item.event->tracepoint->decode(item.bytes, values_);
    if (item.event->use.stack) values_.emplace_back(std::string_view(item.stack));
    cpu.chunk.append(item.ticks, {.tid = tid, .schema = item.event->schema}, values_);
    if (cpu.chunk.words.size() >= kChunkWords) send(cpu);
  }
}

void TracepointReader::send(Cpu& cpu) {
  report_names();
  if (cpu.chunk.count > 0 || cpu.chunk.lost > 0)
    report_(wire::Records{source_.source, cpu.lane, std::exchange(cpu.chunk, {})});
}

size_t TracepointReader::drain(Cpu& cpu, Ticks until, bool cut) {
  size_t pages = 0;
  uint64_t lost = 0;
  for (Ticks newest{}; newest <= until && cpu.buffer.read_page(); ++pages) {
    // Entries are dropped between pages. After a loss, the next stack may be that of an event which is gone.
    if (cpu.backlog.awaits_stack()) lost += cpu.buffer.take_lost();
    if (lost > 0 || cpu.lost_lately) cpu.backlog.stop_awaiting(0);
    while (const auto entry = cpu.buffer.next_entry()) {
      newest = entry->ticks;
      if (!cut || newest <= until) take(cpu, *entry);
    }
    release(cpu, Ticks{0});
    if (cpu.chunk.words.size() >= kChunkWords) send(cpu);
  }
  if (pages > 0) {
    cpu.chunk.lost = lost + cpu.buffer.take_lost();
    cpu.lost_lately = cpu.chunk.lost > 0;
  }
  send(cpu);
  return pages;
}

size_t TracepointReader::drain(Ticks until, bool cut) {
  size_t most = 0;
  for (Cpu& cpu : cpus_) {
    if (cpu.announced) most = std::max(most, drain(cpu, until, cut));
  }
  // By now the creation of every thread that has run is known, on whichever CPU it was.
  for (Cpu& cpu : cpus_) {
    release(cpu, as_ticks(std::max(0ns, as_nanos(until) - kPatience)));
    send(cpu);
  }
  return most;
}

void TracepointReader::recount_losses() {
  for (Cpu& cpu : cpus_) {
    if (cpu.announced) cpu.chunk.lost = cpu.buffer.take_lost();
    send(cpu);
  }
}

void TracepointReader::finish() {
  for (Cpu& cpu : cpus_) release(cpu, Ticks{UINT64_MAX});
  recount_losses();
  report_(wire::SourceEnded{source_.source, Ending::kStopped});
}

}  // namespace hvtrace
