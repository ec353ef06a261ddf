#include "common/source.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace hvtrace::coproc {
namespace {

// Never destroyed, like the sources.
struct SourceList {
  std::atomic<pid_t> owner = 0;
  std::mutex mutex;
  std::vector<hvt_source*> sources;
};

SourceList& source_list() {
  static auto* const list = new SourceList;
  return *list;
}

const char* name_of(const Command& command) { return command.span ? command.span->name.c_str() : ""; }

}  // namespace

std::string distinct_name(const std::string& name, size_t ordinal) {
  return ordinal == 0 ? name : name + " #" + std::to_string(ordinal + 1);
}

Source::Source(const std::string& name, const char* category, Owner owner)
    : category_(category), owner_(std::move(owner)) {
  hvt_source_desc desc{};
  desc.size = sizeof desc;
  desc.name = name.c_str();
  desc.clock = HVT_CLOCK_OWN_ABSOLUTE;
  desc.context = this;
  desc.enable = [](hvt_source* source, void* context) {
    Source& self = *static_cast<Source*>(context);
    self.source_ = source;
    self.recording_since_ = machine_now();
  };
  desc.flush = [](hvt_source*, void* self) { static_cast<Source*>(self)->flush(); };
  desc.disable = [](hvt_source*, void* context) {
    Source& self = *static_cast<Source*>(context);
    self.owner_.finish();
    const std::lock_guard lock(self.mutex_);
    ++self.recording_number_;
  };
  source_ = hvt_source_register(&desc);
  const std::lock_guard lock(source_list().mutex);
  source_list().sources.push_back(source_);
  source_list().owner = ::getpid();
}

void Source::close_all() {
  // A forked child has copies of the sources, but not their threads.
  if (source_list().owner != ::getpid()) return;
  const std::lock_guard lock(source_list().mutex);
  // Not unregistered, which would free them.
  for (hvt_source* source : source_list().sources) hvt_source_close(source);
}

void Source::close_all_at_exit() { std::atexit(close_all); }

std::shared_ptr<Queue> Source::open_queue(const std::function<std::string(size_t)>& name) {
  const std::lock_guard lock(mutex_);
  for (size_t attempt = 0;; ++attempt) {
    const auto [entry, is_new] = queues_.try_emplace(name(attempt));
    if (is_new) entry->second = std::make_shared<Queue>(Queue{hvt_lane_open(source_, entry->first.c_str())});
    if (entry->second.use_count() == 1) return entry->second;
  }
}

// Each recording expects nothing at first, so a command of an earlier one has nothing to take back.
void Source::expect(Command& command, bool expected) {
  if (command.recording != recording_number())
    command.expected = false;
  else if (expected != std::exchange(command.expected, expected))
    hvt_lane_expect(command.queue->lane, expected ? 1 : -1);
}

Command Source::begin(std::shared_ptr<Queue> queue, uint64_t flow) {
  Command command{.queue = std::move(queue), .flow = flow, .recording = recording_number()};
  expect(command, true);
  return command;
}

// One whose event could not be defined stays expected, and so is counted as lost.
void Source::name(Command& command, std::shared_ptr<const NamedEvent> span) {
  command.span = std::move(span);
  if (command.span->event != nullptr) expect(command, hvt_event_enabled(command.span->event) != 0);
}

void Source::withdraw(Command& command) { expect(command, false); }

void Source::lose(Command& command) {
  if (command.span) name(command, command.span);
  if (std::exchange(command.expected, false) && command.recording == recording_number())
    hvt_lane_lost(command.queue->lane, 1);
}

void Source::write(Command& command, DeviceTime start, DeviceTime end, std::span<const hvt_value> values) {
  const std::lock_guard lock(mutex_);
  if (command.recording != recording_number()) return;
  if (command.span->event != nullptr) expect(command, hvt_event_enabled(command.span->event) != 0);
  if (end >= newest_end_) {
    newest_end_ = end;
    newest_end_seen_ = command.seen_over;
  }
  const bool deferred = command.before < promised_ || start < command.queue->last_start;
  if (!deferred) command.queue->last_start = start;
  hvt_write_span(command.queue->lane, command.span->event, raw(start), raw(end),
                 command.span->values(values).data(), deferred ? HVT_DEFERRED : 0);
}

void Source::write_instant(const char* name, std::span<const hvt_field> fields,
                           const hvt_value* values) const {
  const hvt_event_desc desc{sizeof desc, category_, name, HVT_KIND_INSTANT, fields.data(), fields.size()};
  hvt_thread_write(hvt_event_define(hvt_process(), &desc), values);
}

void Source::report_impossible(Command& command, const char* problem, const RawTimes& times) {
  withdraw(command);
  constexpr hvt_field kFields[] = {{"command", HVT_TYPE_STRING}, {"problem", HVT_TYPE_STRING},
                                   {"flow", HVT_TYPE_FLOW},      {"queued", HVT_TYPE_UINT},
                                   {"submitted", HVT_TYPE_UINT}, {"started", HVT_TYPE_UINT},
                                   {"ended", HVT_TYPE_UINT}};
  const hvt_value values[] = {
      hvt_string(name_of(command)), hvt_string(problem), hvt_uint(command.flow), hvt_uint(times[0]),
      hvt_uint(times[1]),           hvt_uint(times[2]),  hvt_uint(times[3])};
  write_instant("impossible_times", kFields, values);
}

void Source::report_unfinished(const Command& first, size_t count) const {
  constexpr hvt_field kFields[] = {
      {"command", HVT_TYPE_STRING}, {"count", HVT_TYPE_UINT}, {"flow", HVT_TYPE_FLOW}};
  const hvt_value values[] = {hvt_string(name_of(first)), hvt_uint(count), hvt_uint(first.flow)};
  write_instant("unfinished", kFields, values);
}

void Source::sample(MachineTime before, DeviceTime time, MachineTime after) {
  hvt_source_clock_sample(source_, before.count(), raw(time), after.count());
  const std::lock_guard lock(mutex_);
  newest_sample_ = std::max(newest_sample_, time);
}

bool Source::lacks_sample() {
  const std::lock_guard lock(mutex_);
  return newest_end_ >= newest_sample_ && newest_end_ != DeviceTime{};
}

void Source::flush() {
  const MachineTime now = machine_now();
  owner_.collect();
  const std::lock_guard lock(mutex_);
  // The program may never submit again, and it is known at least that the newest command is over.
  if (newest_end_ >= newest_sample_ && newest_end_ != DeviceTime{}) {
    newest_sample_ = DeviceTime{raw(newest_end_) + 1};
    hvt_source_clock_sample(source_, HVT_UNKNOWN_TIME, raw(newest_sample_), newest_end_seen_.count());
  }
  // What was submitted since the last flush gets until the next one. After that it is deferred.
  promised_ = std::exchange(previous_flush_, now);
  hvt_source_watermark_at(source_, promised_.count());
}

}  // namespace hvtrace::coproc
