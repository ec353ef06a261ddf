#include "sources/kernel/tracepoint_reader.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "sources/kernel/event_sets.hpp"

namespace hvtrace {
namespace {

// With the longest cgroups, these take a third of a frame.
constexpr size_t kNamesPerMessage = 1024;
// How long an entry waits for its stack, or for the event that gives its thread's process. The watermark
// trails by more.
constexpr Nanos kPatience = 20ms;
// One stack can be late, since its CPU may have been preempted.
constexpr size_t kStacklessToWarn = 4;
constexpr size_t kPagesBytes = size_t{60} << 10;

}  // namespace

bool TracepointReader::names_threads(const std::string& name) { return ThreadTable::follows(name); }

void TracepointReader::open(const TraceBuffers& buffers, const std::vector<uint32_t>& cpus,
                            uint32_t first_lane, size_t buffer_pages) {
  for (const uint32_t number : cpus) {
    const LocalLaneId lane{first_lane + number};
    if (std::none_of(cpus_.begin(), cpus_.end(), [&](const Cpu& cpu) { return cpu.lane == lane; }))
      cpus_.push_back({lane, number, {buffers, "per_cpu/cpu" + std::to_string(number)}, buffer_pages});
  }
}

std::vector<int> TracepointReader::pipes() const {
  std::vector<int> pipes;
  for (const Cpu& cpu : cpus_) {
    if (cpu.announced) pipes.push_back(cpu.buffer.pipe().get());
  }
  return pipes;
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
  const bool naming = names_threads(name);
  const uint16_t type = tracepoint->type();
  stale_layouts_.insert(type);
  needed_here_.erase(type);
  if (use.stack || use.device != nullptr) needed_here_.insert(type);
  by_type_.resize(std::max(by_type_.size(), size_t{type} + 1));
  by_type_[type] = std::make_shared<Known>(Known{std::move(tracepoint), use, naming, passes_any_pid(name),
                                                 use.recorded ? define(schema) : LocalSchemaId{}});
}

void TracepointReader::limit_vcpus(std::vector<Tid> threads) {
  vcpus_ = std::move(threads);
  std::sort(vcpus_.begin(), vcpus_.end());
}

void TracepointReader::name_stacks(const StackLayout& layout, StackNames names) {
  stack_type_ = layout.type();
  stack_layout_ = layout;
  stale_layouts_.insert(layout.type());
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

void TracepointReader::report_layouts() {
  for (const uint16_t type : std::exchange(stale_layouts_, {})) {
    const Known* event = type != stack_type_ ? by_type_[type].get() : nullptr;
    if (event != nullptr && event->use.recorded) {
      report_(wire::Layout{source_.source, type, true, event->schema, event->tracepoint->layout().slots()});
    } else {
      report_(wire::Layout{source_.source, type});
    }
  }
}

void TracepointReader::learn_name(const Known& event, Ticks when, Tid running) {
  threads_.learn(event.tracepoint->schema(), values_, when, running);
}

TracepointReader::Owner TracepointReader::owner_of(const Known& event, Tid tid) {
  if (event.use.for_our_vms && !vcpus_.empty() && !std::binary_search(vcpus_.begin(), vcpus_.end(), tid))
    return Owner::kOther;
  const Pid pid = threads_.seen(tid);
  if (event.use.without_own &&
      std::find(own_processes_.begin(), own_processes_.end(), pid) != own_processes_.end())
    return Owner::kOther;
  // It may be a new thread of ours, whose creation is in a buffer that has not been read yet.
  if (event.use.without_own && pid == kNoPid) return Owner::kUnknown;
  if (processes_.empty() || event.for_any_pid) return Owner::kChosen;
  if (pid == kNoPid) return Owner::kUnknown;
  return std::find(processes_.begin(), processes_.end(), pid) != processes_.end() ? Owner::kChosen
                                                                                  : Owner::kOther;
}

void TracepointReader::take_stack(Cpu& cpu, std::string_view entry) {
  stacks_explained_ = true;
  auto* item = cpu.backlog.owner_of(entry);
  if (item != nullptr) item->stack = stack_names_->describe(stack_layout_->addresses_of(entry));
  cpu.backlog.stop_awaiting(Tracepoint::depth_of(entry));
}

// Distributions have put the fix in older kernels, so a version would not tell.
void TracepointReader::warn_of_missing_stacks(size_t least) {
  if (stackless_ < least || std::exchange(stacks_explained_, true)) return;
  report_(wire::Warning{
      "stacks are empty, since this kernel writes them to its global buffer; update it to one from after "
      "February 2022"});
}

const TracepointReader::Known* TracepointReader::known_for(std::string_view entry) const {
  const size_t type = entry.size() >= kCommonEntryBytes ? type_of_entry(entry) : SIZE_MAX;
  return type < by_type_.size() ? by_type_[type].get() : nullptr;
}

// An entry that cannot be decoded is counted but absent, which the engine books as malformed.
void TracepointReader::take(Cpu& cpu, const TraceEntry& entry) {
  const Known* event = known_for(entry.bytes);
  if (event == nullptr && entry.bytes.size() >= kCommonEntryBytes &&
      type_of_entry(entry.bytes) == stack_type_)
    return take_stack(cpu, entry.bytes);
  const bool plain = event != nullptr && !event->naming && event->use.device == nullptr &&
                     !event->use.stack && cpu.backlog.empty();
  if (plain && event->use.recorded && owner_of(*event, tid_of_entry(entry.bytes)) == Owner::kChosen) {
    if (!event->tracepoint->layout().append(entry.bytes, entry.ticks, event->schema, cpu.chunk))
      ++cpu.chunk.count;
    return;
  }
  if (event == nullptr || !event->tracepoint->decode(entry.bytes, values_)) {
    ++cpu.chunk.count;
    return;
  }
  if (!cpu.backlog.empty()) cpu.backlog.stop_awaiting(Tracepoint::depth_of(entry.bytes));
  const Tid tid = tid_of_entry(entry.bytes);
  const Use& use = event->use;
  if (event->naming) learn_name(*event, entry.ticks, tid);
  if (use.device != nullptr) use.device->add(use.device_schema, as_nanos(entry.ticks), values_);
  const Owner owner = use.recorded ? owner_of(*event, tid) : Owner::kOther;
  if (owner == Owner::kChosen && !use.stack && cpu.backlog.empty()) {
    cpu.chunk.append(entry.ticks, {.tid = tid, .schema = event->schema}, values_);
  } else if (owner != Owner::kOther) {
    cpu.backlog.push(entry, by_type_[type_of_entry(entry.bytes)], use.stack);
  }
}

// An entry that has waited too long is reported without its stack, or as if its process were a chosen one.
void TracepointReader::release(Cpu& cpu, Ticks give_up_before) {
  for (; !cpu.backlog.empty(); cpu.backlog.pop()) {
    const auto& item = cpu.backlog.front();
    const Tid tid = Tracepoint::tid_of(item.bytes);
    const Owner owner = owner_of(*item.event, tid);
    if (owner == Owner::kOther) continue;
    if ((item.awaits_stack || owner == Owner::kUnknown) && item.ticks >= give_up_before) break;
    item.event->tracepoint->decode(item.bytes, values_);
    if (item.event->use.stack) values_.emplace_back(std::string_view(item.stack));
    if (item.event->use.stack && item.stack.empty() && item.ticks >= stacks_expected_from_) ++stackless_;
    cpu.chunk.append(item.ticks, {.tid = tid, .schema = item.event->schema}, values_);
    if (cpu.chunk.words.size() >= kChunkWords) send(cpu);
  }
}

void TracepointReader::send(Cpu& cpu) {
  report_names();
  stacks_explained_ |= cpu.chunk.lost > 0;
  if (!cpu.pages.empty()) {
    report_layouts();
    report_(wire::Pages{source_.source, cpu.lane, std::exchange(cpu.pages, {}),
                        std::exchange(cpu.chunk.lost, 0)});
  } else if (cpu.chunk.count > 0 || cpu.chunk.lost > 0) {
    report_(wire::Records{source_.source, cpu.lane, std::exchange(cpu.chunk, {})});
  }
}

bool TracepointReader::passes_pages(const Cpu& cpu) const {
  return pages_allowed_ && processes_.empty() && vcpus_.empty() && needed_here_.empty() &&
         cpu.backlog.empty();
}

Ticks TracepointReader::pass_on(Cpu& cpu, const TracePage& page) {
  Ticks newest{};
  page.for_each_entry([&](const TraceEntry& entry) {
    newest = entry.ticks;
    const Known* event = known_for(entry.bytes);
    if (event == nullptr) return;
    if (event->naming && event->tracepoint->decode(entry.bytes, values_))
      learn_name(*event, entry.ticks, tid_of_entry(entry.bytes));
    if (event->use.recorded) threads_.seen(tid_of_entry(entry.bytes));
  });
  if (cpu.pages.size() + page.bytes().size() > kPagesBytes) send(cpu);
  cpu.pages += page.bytes();
  return newest;
}

Ticks TracepointReader::decode(Cpu& cpu, const TracePage& page, Ticks last_wanted) {
  Ticks newest{};
  const bool whole = page.for_each_entry([&](const TraceEntry& entry) {
    newest = entry.ticks;
    if (newest <= last_wanted) take(cpu, entry);
  });
  if (!whole) ++cpu.chunk.count;
  release(cpu, Ticks{0});
  if (cpu.chunk.words.size() >= kChunkWords) send(cpu);
  return newest;
}

size_t TracepointReader::drain(Cpu& cpu, Ticks until, bool cut) {
  const bool passing = !cut && passes_pages(cpu);
  size_t pages = 0;
  uint64_t lost = 0;
  for (Ticks newest{}; newest <= until;) {
    const std::span<const TracePage> batch = batch_.read(cpu.buffer.pipe());
    if (batch.empty()) break;
    pages += batch.size();
    for (const TracePage& page : batch) {
      // Entries are dropped between pages. After a loss, the next stack may be that of an event which is
      // gone.
      if (cpu.backlog.awaits_stack()) lost += cpu.buffer.take_lost();
      if (lost > 0 || cpu.lost_lately) cpu.backlog.stop_awaiting(0);
      newest =
          std::max(newest, passing ? pass_on(cpu, page) : decode(cpu, page, cut ? until : Ticks{UINT64_MAX}));
    }
  }
  // The kernel's count is costly to read. It grows while the buffer is full, and then many pages follow.
  cpu.pages_since_count += pages;
  if (pages > 0 && (cpu.pages_since_count >= cpu.buffer_pages / 4 || lost > 0 || cpu.lost_lately ||
                    !needed_here_.empty())) {
    cpu.pages_since_count = 0;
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
  warn_of_missing_stacks(kStacklessToWarn);
  return most;
}

void TracepointReader::recount_losses() {
  for (Cpu& cpu : cpus_) {
    if (cpu.announced) cpu.chunk.lost = cpu.buffer.take_lost();
    send(cpu);
  }
}

void TracepointReader::finish() {
  for (Cpu& cpu : cpus_) {
    release(cpu, Ticks{UINT64_MAX});
    cpu.buffer.close();
  }
  recount_losses();
  warn_of_missing_stacks(1);
  report_(wire::SourceEnded{source_.source, Ending::kStopped});
}

}  // namespace hvtrace
