#include "sources/profile/sampler.hpp"

#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>

#include "base/files.hpp"
#include "base/machine_clock.hpp"
#include "model/stacks.hpp"
#include "sources/profile/user_stack.hpp"

namespace hvtrace {
namespace {

constexpr size_t kMaxUserFrames = 128;
constexpr size_t kThreadsInAMessage = 4096;

// False if there is no room. A name that holds the separator would pass for two frames, so it loses a space.
bool add_frame(std::string& stack, std::string_view name) {
  if (stack.size() + kFrameSeparator.size() + name.size() > kMaxStringBytes) return false;
  if (!stack.empty()) stack += kFrameSeparator;
  for (size_t at = 0; at < name.size(); ++at) {
    if (!name.substr(at).starts_with(" <")) stack += name[at];
  }
  return true;
}

bool is_exec(const PerfRecord& record) {
  return record.header.type == PERF_RECORD_COMM && (record.header.misc & PERF_RECORD_MISC_COMM_EXEC) != 0;
}

}  // namespace

std::vector<uint32_t> Sampler::prepare(const ProfileConfig& config) {
  Rings next{config};
  std::vector<uint32_t> online;
  for (const uint32_t cpu : config.cpus) {
    if (std::optional<PerfRing> ring = PerfRing::for_samples(cpu, config.period, config.ring_bytes)) {
      next.all.push_back(std::move(*ring));
      online.push_back(cpu);
    } else {
      // An event does not come back with its CPU.
      std::erase_if(changes_, [cpu](const PerfRing& one) { return one.cpu() == cpu; });
    }
  }
  if (!kernel_names_) kernel_names_.emplace(read_file("/proc/kallsyms").value_or(""));
  for (const uint32_t cpu : possible_cpus()) {
    if (std::ranges::count(changes_, cpu, &PerfRing::cpu) > 0) continue;
    if (std::optional<PerfRing> ring = PerfRing::for_changes(cpu)) {
      changes_.push_back(std::move(*ring));
      has_new_cpu_ = true;
    }
  }
  prepared_ = std::move(next);
  return online;
}

void Sampler::forget_cpus() {
  collect();
  changes_.clear();
}

// The old rings are read only once the new ones are on, so the gap is that of a few system calls.
void Sampler::start() {
  if (!prepared_) return;
  for (size_t i = 0; sampling_ && i < sampling_->all.size(); ++i) sampling_->all[i].set_enabled(false);
  const Nanos switched = continuous_now();
  for (const PerfRing& ring : prepared_->all) ring.set_enabled(true);
  drain(switched, true);
  // Other processes were not followed, and nor was what any process did on a CPU that has just come online.
  const bool other_processes = sampling_ && sampling_->config.processes != prepared_->config.processes;
  if (std::exchange(has_new_cpu_, false) || other_processes) processes_.forget();
  sampling_ = std::exchange(prepared_, std::nullopt);
}

void Sampler::collect() { drain(continuous_now(), false); }

void Sampler::stop() {
  for (size_t i = 0; sampling_ && i < sampling_->all.size(); ++i) sampling_->all[i].set_enabled(false);
  drain(continuous_now(), true);
  sampling_.reset();
}

// A thread has finished the record of a mapping before it runs that code. So with every ring read up to one
// time that has passed, each sample comes after the changes that it depends on, whichever CPU made them.
void Sampler::drain(Nanos until, bool last) {
  if (!sampling_) return;
  own_thread_ = Tid{::gettid()};
  std::vector<PerfRecord> records;
  bool missed_changes = false;
  for (PerfRing& ring : changes_) {
    ring.peek(until, records);
    missed_changes |= ring.take_lost(false) > 0;
  }
  std::unordered_set<Pid> executing;
  for (const PerfRecord& record : records) {
    if (is_exec(record)) executing.insert(PerfFields(record.body).next<Pid>());
  }
  if (missed_changes) processes_.forget();
  processes_.begin_run(std::move(executing));
  for (PerfRing& ring : sampling_->all) ring.peek(until, records);
  std::ranges::stable_sort(records, {}, &PerfRecord::time);
  for (const PerfRecord& record : records) follow(record);

  for (PerfRing& ring : changes_) ring.release();
  for (PerfRing& ring : sampling_->all) {
    ring.release();
    const wire::Samples heading{source_, LocalLaneId{ring.cpu()}, sampling_->config.period};
    for (const Taken& one : taken_[ring.cpu()]) encoder_.add(heading, as_ticks(one.time), one.tid, one.stack);
    encoder_.add_lost(heading, ring.take_lost(last));
  }
  taken_.clear();
}

// The layouts are those of linux/perf_event.h.
void Sampler::follow(const PerfRecord& record) {
  const uint32_t type = record.header.type;
  if (type == PERF_RECORD_SAMPLE) return take_sample(record);
  PerfFields fields(record.body);
  const auto pid = fields.next<Pid>();
  if (type == PERF_RECORD_FORK || type == PERF_RECORD_EXIT) {
    const auto parent = fields.next<Pid>();
    const auto tid = fields.next<Tid>();
    if (!sampling_->config.wants(pid)) return;
    if (type == PERF_RECORD_EXIT) return processes_.exited(pid, tid);
    processes_.forked(pid, tid, parent, fields.next<Tid>());
  } else if (type == PERF_RECORD_COMM && sampling_->config.wants(pid)) {
    const auto tid = fields.next<Tid>();
    if (is_exec(record)) processes_.executed(pid);
    processes_.renamed(pid, tid, fields.text());
  } else if (type == PERF_RECORD_MMAP2 && sampling_->config.wants(pid)) {
    fields.next<Tid>();
    const auto [start, bytes, offset] = fields.next<std::array<uint64_t, 3>>();
    const auto [major, minor] = fields.next<std::array<uint32_t, 2>>();
    // The third has the protection and the flags.
    const auto [inode, generation, access] = fields.next<std::array<uint64_t, 3>>();
    processes_.mapped(pid, {start, start + bytes, offset},
                      {std::string(fields.text()), makedev(major, minor), inode});
  }
}

void Sampler::take_sample(const PerfRecord& record) {
  PerfFields fields(record.body);
  const auto pid = fields.next<Pid>();
  const auto tid = fields.next<Tid>();
  fields.next<Nanos>();
  // Threads outside this pid namespace have the id 0 as well as idle ones.
  if (tid == Tid{0} || !sampling_->config.wants(pid)) return;
  // On a slow machine, naming a sample of this work can take longer than a period, and it would never catch
  // up.
  if (tid == own_thread_) return taken_[record.cpu].push_back({record.time, tid, "[naming samples]"});
  std::string stack;
  add_kernel_frames(fields, stack);
  // A thread has given up its id, and its memory, in the last moments of its exit.
  if (tid != kNoTid && pid != kNoPid)
    add_user_frames(fields, processes_.sampled(pid, tid), record.time, stack);
  taken_[record.cpu].push_back({record.time, tid, stack.empty() ? "[unknown]" : std::move(stack)});
}

void Sampler::add_kernel_frames(PerfFields& fields, std::string& stack) const {
  for (auto left = fields.next<uint64_t>(); left > 0; --left) {
    const auto address = fields.next<uint64_t>();
    if (address >= PERF_CONTEXT_MAX) continue;
    // All but the first are return addresses, which may lie just past their function.
    const std::string_view name = kernel_names_->name_at(stack.empty() ? address : address - 1);
    if (!name.empty() || !stack.ends_with("[kernel]")) add_frame(stack, name.empty() ? "[kernel]" : name);
  }
}

void Sampler::add_user_frames(PerfFields& fields, const Process& process, Nanos time, std::string& stack) {
  const auto kind = fields.next<uint64_t>();
  if (kind == PERF_SAMPLE_REGS_ABI_NONE) return;
  const auto registers = fields.next<UserRegisters>();
  const std::string_view room = fields.bytes(fields.next<uint64_t>());
  const std::string_view copy = room.substr(0, fields.next<uint64_t>());
  // A 32-bit program gets no callers.
  UserStack walk(registers, kind == PERF_SAMPLE_REGS_ABI_64 ? copy : "");
  if (process.region_at(walk.address()) == nullptr) add_frame(stack, "[unknown]");
  for (size_t frames = 0; frames < kMaxUserFrames; ++frames) {
    const CodeRegion* region = process.region_at(walk.address());
    if (region == nullptr) return;
    const CodePlace& place = images_.describe(process, *region, walk.address(), time);
    if (!add_frame(stack, place.function) || !walk.step(place.rule)) return;
  }
}

std::vector<wire::Report> Sampler::take_reports() {
  std::vector<wire::Report> reports;
  wire::ThreadNames names;
  for (ThreadName& name : processes_.take_news()) {
    names.threads.push_back(std::move(name));
    if (names.threads.size() == kThreadsInAMessage) reports.emplace_back(std::exchange(names, {}));
  }
  if (!names.threads.empty()) reports.emplace_back(std::move(names));
  for (wire::Samples& samples : encoder_.take()) reports.emplace_back(std::move(samples));
  return reports;
}

}  // namespace hvtrace
