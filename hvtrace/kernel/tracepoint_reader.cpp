#include "kernel/tracepoint_reader.hpp"

#include <sched.h>

#include <algorithm>

namespace hvtrace {
namespace {

constexpr std::string_view kCreationEvent = "task:task_newtask";
constexpr std::string_view kRenameEvent = "task:task_rename";
constexpr size_t kNamesPerMessage = 4096;

}  // namespace

std::string folder_of_tracepoint(const std::string& name) {
  return "events/" + std::string(name).replace(name.find(':'), 1, "/");
}

bool TracepointReader::names_threads(const std::string& name) {
  return name == kCreationEvent || name == kRenameEvent;
}

TracepointReader::TracepointReader(const TraceBuffers& buffers, const wire::SourceAdded& source,
                                   const Reporter& report)
    : id_(source.source), report_(report) {
  for (const uint32_t cpu : buffers.cpus()) {
    cpus_.push_back({LocalLaneId{cpu}, {buffers, "per_cpu/cpu" + std::to_string(cpu)}});
  }
  report_(source);
  for (const Cpu& cpu : cpus_) report_(wire::LaneAdded{id_, cpu.lane, {LaneKind::kCpu, {}, raw(cpu.lane)}});
}

TracepointReader::Known& TracepointReader::known(Tracepoint tracepoint) {
  by_type_.resize(std::max<size_t>(by_type_.size(), tracepoint.type() + 1U));
  std::unique_ptr<Known>& slot = by_type_[tracepoint.type()];
  if (!slot) {
    const std::string name = tracepoint.schema().full_name();
    const Naming naming = name == kCreationEvent ? Naming::kCreation
                          : name == kRenameEvent ? Naming::kRename
                                                 : Naming::kNone;
    slot = std::make_unique<Known>(Known{std::move(tracepoint), naming});
  }
  return *slot;
}

void TracepointReader::add(Tracepoint tracepoint, bool wanted) {
  Known& event = known(std::move(tracepoint));
  if (!wanted) {
    event.schema.reset();
  } else if (!event.schema) {
    event.schema = LocalSchemaId{schemas_++};
    report_(wire::SchemaAdded{id_, *event.schema, event.tracepoint.schema()});
  }
}

void TracepointReader::add(Tracepoint tracepoint, DeviceTap& device, LocalSchemaId schema) {
  Known& event = known(std::move(tracepoint));
  event.device = &device;
  event.device_schema = schema;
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
  const Schema& schema = event.tracepoint.schema();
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

void TracepointReader::append(const CpuBuffer::Entry& entry, Chunk& chunk) {
  const size_t type =
      entry.bytes.size() >= Tracepoint::kCommonBytes ? Tracepoint::type_of(entry.bytes) : SIZE_MAX;
  const Known* event = type < by_type_.size() ? by_type_[type].get() : nullptr;
  if (event == nullptr || !event->tracepoint.decode(entry.bytes, values_)) {
    // Counted but absent, which the merger books as malformed.
    ++chunk.count;
    return;
  }
  const Tid tid = Tracepoint::tid_of(entry.bytes);
  if (event->naming != Naming::kNone) learn_name(*event, entry.ticks, tid);
  if (event->device != nullptr) event->device->add(event->device_schema, as_nanos(entry.ticks), values_);
  if (!event->schema) return;
  threads_.seen(tid);
  chunk.append(entry.ticks, {.tid = tid, .schema = *event->schema}, values_);
}

size_t TracepointReader::drain(Cpu& cpu, Ticks until, bool cut) {
  Chunk chunk;
  const auto send = [&] {
    report_names();
    if (chunk.count > 0 || chunk.lost > 0) report_(wire::Records{id_, cpu.lane, std::exchange(chunk, {})});
  };
  size_t pages = 0;
  for (Ticks newest{}; newest <= until && cpu.buffer.read_page(); ++pages) {
    while (const auto entry = cpu.buffer.next_entry()) {
      newest = entry->ticks;
      if (!cut || newest <= until) append(*entry, chunk);
    }
    if (chunk.words.size() >= kChunkWords) send();
  }
  if (pages > 0) chunk.lost = cpu.buffer.take_lost();
  send();
  return pages;
}

size_t TracepointReader::drain(Ticks until, bool cut) {
  size_t most = 0;
  for (Cpu& cpu : cpus_) most = std::max(most, drain(cpu, until, cut));
  return most;
}

void TracepointReader::finish() {
  for (Cpu& cpu : cpus_) {
    if (const uint64_t lost = cpu.buffer.take_lost()) report_(wire::Records{id_, cpu.lane, {{}, 0, lost}});
  }
  report_(wire::SourceEnded{id_, Ending::kStopped});
}

}  // namespace hvtrace
