#include "kernel/kernel_source.hpp"

#include <sched.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "kernel/selection.hpp"

namespace hvtrace {
namespace {

constexpr const char* kCreationEvent = "task:task_newtask";
constexpr const char* kRenameEvent = "task:task_rename";
constexpr Nanos kPollPeriod = 20ms;
// A round that comes early must not shorten the time that a writer has to commit.
constexpr Nanos kMinTrail = 50ms;
constexpr size_t kNamesPerMessage = 4096;

}  // namespace

std::unique_ptr<KernelSource> KernelSource::start(const EventFilter& filter, size_t buffer_bytes,
                                                  LocalSourceId id, const Reporter& report,
                                                  std::vector<std::string>& warnings) {
  const auto unavailable = [&](const Error& error) {
    if (const Pattern* asked = find_kernel_pattern(filter)) {
      throw Error("cannot record '" + asked->text + "': " + error.what());
    }
    // Only the default set, or a glob over all categories, is known to want the kernel.
    if (filter.passes("sched", "sched_switch", true)) {
      warnings.push_back(std::string("recording without kernel events: ") + error.what());
    }
    return nullptr;
  };
  std::string tracefs;
  std::vector<std::string> available;
  try {
    tracefs = find_tracefs();
    available = available_tracepoints(tracefs);
  } catch (const Error& error) {
    return unavailable(error);
  }
  const std::vector<std::string> chosen = select_tracepoints(filter, available);
  if (chosen.empty()) return nullptr;
  std::unique_ptr<KernelSource> source;
  try {
    source = std::make_unique<KernelSource>(tracefs, id, report);
  } catch (const Error& error) {
    return unavailable(error);
  }

  for (const std::string& name : available) {
    const bool wanted = std::binary_search(chosen.begin(), chosen.end(), name);
    try {
      if (wanted || name == kCreationEvent || name == kRenameEvent) source->enable(name, wanted);
    } catch (const Error& error) {
      warnings.push_back("recording without " + name + ": " + error.what());
    }
  }
  source->begin(buffer_bytes);
  return source;
}

wire::Listing KernelSource::list() {
  try {
    return {"kernel", available_tracepoints(find_tracefs())};
  } catch (const Error& error) {
    return {"kernel", {}, error.what()};
  }
}

void KernelSource::enable(const std::string& name, bool wanted) {
  const std::string subsystem = name.substr(0, name.find(':'));
  const std::string folder = "events/" + subsystem + "/" + name.substr(subsystem.size() + 1);
  auto event =
      std::make_unique<Enabled>(Enabled{{subsystem, instance_.get(folder + "/format")}, std::nullopt});
  instance_.set(folder + "/enable", "1");
  if (wanted) event->schema = LocalSchemaId{static_cast<uint16_t>(schemas_++)};
  event->naming = name == kCreationEvent ? Naming::kCreation
                  : name == kRenameEvent ? Naming::kRename
                                         : Naming::kNone;
  const uint16_t type = event->tracepoint.type();
  by_type_.resize(std::max<size_t>(by_type_.size(), type + 1U));
  by_type_[type] = std::move(event);
}

void KernelSource::begin(size_t buffer_bytes) {
  instance_.set("trace_clock", "boot");
  instance_.set("buffer_size_kb", std::to_string(buffer_bytes / 1024));
  // A full buffer then drops what is new, as every other lane does.
  instance_.set("options/overwrite", "0");
  buffer_pages_ = std::max<size_t>(2, buffer_bytes / static_cast<size_t>(::getpagesize()));
  for (const uint32_t cpu : instance_.cpus()) {
    cpus_.push_back({LocalLaneId{cpu}, {instance_, "per_cpu/cpu" + std::to_string(cpu)}});
  }
  threads_.scan_all();
  instance_.set("tracing_on", "1");

  report_(wire::SourceAdded{id_, "kernel", SourceRole::kKernel});
  for (const auto& event : by_type_) {
    if (event && event->schema) report_(wire::SchemaAdded{id_, *event->schema, event->tracepoint.schema()});
  }
  for (const Cpu& cpu : cpus_) report_(wire::LaneAdded{id_, cpu.lane, {LaneKind::kCpu, {}, raw(cpu.lane)}});
  report_names();
}

void KernelSource::report_names() {
  const std::vector<ThreadName> news = threads_.take_news();
  for (std::span<const ThreadName> left = news; !left.empty();) {
    const auto part = left.first(std::min(left.size(), kNamesPerMessage));
    report_(wire::ThreadNames{{part.begin(), part.end()}});
    left = left.subspan(part.size());
  }
}

void KernelSource::learn_name(const Enabled& event, Ticks when, Tid running) {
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

void KernelSource::append(const CpuBuffer::Entry& entry, Chunk& chunk) {
  const size_t type =
      entry.bytes.size() >= Tracepoint::kCommonBytes ? Tracepoint::type_of(entry.bytes) : SIZE_MAX;
  const Enabled* event = type < by_type_.size() ? by_type_[type].get() : nullptr;
  if (event == nullptr || !event->tracepoint.decode(entry.bytes, values_)) {
    // Counted but absent, which the merger books as malformed.
    ++chunk.count;
    return;
  }
  const Tid tid = Tracepoint::tid_of(entry.bytes);
  if (event->naming != Naming::kNone) learn_name(*event, entry.ticks, tid);
  if (!event->schema) return;
  threads_.seen(tid);
  chunk.append(entry.ticks, {.tid = tid, .schema = *event->schema}, values_);
}

bool KernelSource::drain(Cpu& cpu) {
  Chunk chunk;
  const auto send = [&] {
    report_names();
    if (chunk.count > 0 || chunk.lost > 0) report_(wire::Records{id_, cpu.lane, std::exchange(chunk, {})});
  };
  // Reading makes events of its own, so it stops at the first that is newer than its start.
  const Ticks started = as_ticks(continuous_now());
  size_t pages = 0;
  for (Ticks newest{}; newest <= started && cpu.buffer.read_page(); ++pages) {
    while (const auto entry = cpu.buffer.next_entry()) {
      append(*entry, chunk);
      newest = entry->ticks;
    }
    if (chunk.words.size() >= kChunkWords) send();
  }
  if (pages > 0) chunk.lost = cpu.buffer.take_lost();
  send();
  return pages > std::max<size_t>(2, buffer_pages_ / 4);
}

bool KernelSource::drain_all() {
  bool filling = false;
  for (Cpu& cpu : cpus_) filling |= drain(cpu);
  next_poll_ = absolute_now() + (filling ? 0ns : kPollPeriod);
  return filling;
}

bool KernelSource::poll() { return absolute_now() >= next_poll_ && drain_all(); }

// ftrace has no flag for a writer that has read the clock and not yet committed, so the watermark trails.
void KernelSource::flush(Nanos now) {
  drain_all();
  const Nanos watermark = std::min(std::exchange(previous_flush_, now), now - kMinTrail);
  report_(wire::SourceWatermark{id_, as_ticks(std::max(0ns, watermark))});
}

void KernelSource::pause() { instance_.set("tracing_on", "0"); }

void KernelSource::finish() {
  pause();
  drain_all();
  for (Cpu& cpu : cpus_) {
    if (const uint64_t lost = cpu.buffer.take_lost()) report_(wire::Records{id_, cpu.lane, {{}, 0, lost}});
  }
  report_(wire::SourceEnded{id_, Ending::kStopped});
}

}  // namespace hvtrace
