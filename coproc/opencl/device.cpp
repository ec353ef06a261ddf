#include "device.hpp"

#include <algorithm>
#include <hvtrace/trace.hpp>
#include <thread>
#include <utility>

namespace hvtrace::opencl {
namespace {

using namespace std::chrono_literals;

// Some drivers slow down with every live event, so a program's own thread collects when this many have
// arrived.
constexpr size_t kCollectAfter = 512;
// Collecting may poll all of these, so with more it is not done after every wait.
constexpr size_t kFewUnfinished = 16;
constexpr size_t kProbesInBurst = 4;
constexpr MachineTime kProbePatience = 2ms;
// The first call into a driver can be slow, so one probe is not enough.
constexpr size_t kProbesAfterPause = 2;
constexpr MachineTime kPause = 50ms;
constexpr MachineTime kLockPatience = 200ms;

std::vector<hvt_field> fields_of(Work::Kind kind) {
  std::vector<hvt_field> fields{
      {"flow", HVT_TYPE_FLOW}, {"queued", HVT_TYPE_TIME}, {"submitted", HVT_TYPE_TIME}};
  if (kind == Work::Kind::kBytes) fields.push_back({"bytes", HVT_TYPE_UINT});
  if (kind == Work::Kind::kKernel) {
    for (const char* size : {"global_x", "global_y", "global_z", "local_x", "local_y", "local_z"}) {
      fields.push_back({size, HVT_TYPE_UINT});
    }
  }
  return fields;
}

}  // namespace

Device::Device(cl_device_id id) : id_(id) {
  const std::string name = "OpenCL " + info<std::string>(driver->clGetDeviceInfo, id, CL_DEVICE_NAME);
  hvt_source_desc desc{};
  desc.size = sizeof desc;
  desc.name = name.c_str();
  desc.clock = HVT_CLOCK_OWN_ABSOLUTE;
  desc.context = this;
  desc.flush = [](hvt_source*, void* self) { static_cast<Device*>(self)->flush(); };
  desc.disable = [](hvt_source*, void* self) { static_cast<Device*>(self)->abandon_pending(); };
  // The first flush waits here for source_.
  const std::lock_guard lock(collecting_);
  source_ = hvt_source_register(&desc);
}

void Device::close() {
  // Not unregistered, which would free it: other threads may be inside it while the process exits.
  hvt_source_close(source_);
}

std::shared_ptr<Lane> Device::open_lane() {
  const std::lock_guard lock(mutex_);
  for (const std::shared_ptr<Lane>& lane : lanes_) {
    if (lane.use_count() == 1) return lane;
  }
  const std::string name = "queue " + std::to_string(lanes_.size());
  return lanes_.emplace_back(std::make_shared<Lane>(Lane{hvt_lane_open(source_, name.c_str())}));
}

void Device::add_queue(cl_context context) {
  std::unique_lock lock(mutex_);
  if (contexts_[context].queues++ > 0) return;
  lock.unlock();
  OwnedQueue queue{driver->clCreateCommandQueue(context, id_, CL_QUEUE_PROFILING_ENABLE, nullptr)};
  lock.lock();
  if (queue) contexts_[context].probe_queue = std::move(queue);
}

void Device::remove_queue(cl_context context) {
  // The layer's events would keep the queue and its context alive, and this may be the last chance to probe.
  if (const std::unique_lock collecting(collecting_, std::try_to_lock); collecting && recording()) {
    collect();
    std::unique_lock lock(mutex_);
    const bool last = contexts_.size() == 1 && contexts_[context].queues == 1;
    lock.unlock();
    if (last && newest_end_ >= newest_sample_) sample_past_the_end();
  }
  std::shared_ptr<_cl_command_queue> released_unlocked;
  const std::lock_guard lock(mutex_);
  if (--contexts_[context].queues > 0) return;
  released_unlocked = std::move(contexts_[context].probe_queue);
  contexts_.erase(context);
}

// A marker on a private queue samples the clock on every driver, where few have clGetDeviceAndHostTimer and
// some have one that disagrees with their events.
void Device::enqueue_probes(size_t count) {
  std::unique_lock lock(mutex_);
  const auto queue = contexts_.empty() ? nullptr : contexts_.begin()->second.probe_queue;
  lock.unlock();
  if (!queue) return;
  for (size_t i = 0; i < count; ++i) {
    cl_event event = nullptr;
    const MachineTime before = machine_now();
    if (driver->clEnqueueMarker(queue.get(), &event) != CL_SUCCESS) break;
    const MachineTime after = machine_now();
    const std::lock_guard arriving(mutex_);
    arrived_.push_back({.event = OwnedEvent{event}, .in_order = true, .before = before, .after = after});
  }
  driver->clFlush(queue.get());
}

void Device::prepare() {
  const MachineTime now = machine_now();
  if (now - last_enqueue_.exchange(now, std::memory_order_relaxed) > kPause)
    enqueue_probes(kProbesAfterPause);
}

void Device::expect(Command& command, bool expected) {
  const uint32_t recording = recording_number_.load(std::memory_order_relaxed);
  if (!command.lane || expected == (command.expected_in == recording)) return;
  command.expected_in = expected ? recording : 0;
  hvt_lane_expect(command.lane->handle, expected ? 1 : -1);
}

// One whose event could not be defined stays expected, and so is counted as lost.
void Device::expect_if_enabled(Command& command) {
  if (command.span != nullptr) expect(command, hvt_event_enabled(command.span) != 0);
}

void Device::name(Command& command, const char* operation) {
  std::pair<std::string, Work::Kind> key{{}, command.work.kind};
  if (command.work.kernel != nullptr) {
    key.first = info<std::string>(driver->clGetKernelInfo, command.work.kernel, CL_KERNEL_FUNCTION_NAME)
                    .substr(0, 256);
  }
  if (key.first.empty()) key.first = operation;
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = spans_.try_emplace(std::move(key));
  command.name = entry->first.first.c_str();
  if (is_new) {
    const std::vector<hvt_field> fields = fields_of(command.work.kind);
    const hvt_event_desc desc{sizeof desc,   "opencl",      command.name,
                              HVT_KIND_SPAN, fields.data(), fields.size()};
    entry->second = hvt_event_define(source_, &desc);
  }
  command.span = entry->second;
  expect_if_enabled(command);
}

// After a wait it collects at once. The driver's events are then still in the cache, and go back to its
// allocator one by one as they would without the layer; and this thread would mostly be idle, waiting for the
// command that it has just enqueued.
void Device::track(Command command, bool after_wait) {
  std::unique_lock lock(mutex_);
  arrived_.push_back(std::move(command));
  const bool many = arrived_.size() >= kCollectAfter;
  lock.unlock();
  if (!many && !(after_wait && unfinished_.load(std::memory_order_relaxed) < kFewUnfinished)) return;
  if (const std::unique_lock collecting(collecting_, std::try_to_lock); collecting) {
    collect();
  } else if (many) {
    release_finished();
  }
}

// Keeps live events few even while the thread that collects is not getting a CPU.
void Device::release_finished() {
  std::unique_lock lock(mutex_);
  std::vector<Command> commands = std::exchange(arrived_, {});
  lock.unlock();
  for (Command& command : commands) command.poll();
  lock.lock();
  std::move(commands.begin(), commands.end(), std::back_inserter(set_aside_));
}

cl_uint Device::references_to(cl_event event) {
  const auto holds = [event](const auto& commands) {
    return std::any_of(commands.begin(), commands.end(),
                       [event](const Command& command) { return command.event.get() == event; });
  };
  const std::unique_lock collecting(collecting_, kLockPatience);
  const auto count = info<cl_uint>(driver->clGetEventInfo, event, CL_EVENT_REFERENCE_COUNT);
  const auto lane_holds = [&](const auto& lane) { return holds(lane.second); };
  if (collecting && std::any_of(pending_.begin(), pending_.end(), lane_holds)) return count - 1;
  const std::lock_guard lock(mutex_);
  return holds(arrived_) || holds(set_aside_) ? count - 1 : count;
}

// Takes the clock sample of a command that is over. Returns whether it has a span to write.
bool Device::accept(Command& command) {
  const auto& times = command.profile.times;
  if (command.status < CL_COMPLETE) {
    if (command.lane) {
      HVT_INSTANT("opencl", "failed", "command", command.name, "status", command.status, "flow",
                  Flow{command.flow});
    }
    return false;
  }
  if (const char* problem = checker_.check(command)) {
    if (command.lane) {
      HVT_INSTANT("opencl", "impossible_times", "command", command.name, "problem", problem, "flow",
                  Flow{command.flow}, "queued", times[0], "submitted", times[1], "started", times[2], "ended",
                  times[3]);
    }
    return false;
  }
  hvt_source_clock_sample(source_, command.before.count(), times[Profile::kQueued], command.after.count());
  newest_sample_ = std::max(newest_sample_, times[Profile::kQueued]);
  if (command.lane && times[Profile::kEnded] >= newest_end_) {
    newest_end_ = times[Profile::kEnded];
    newest_end_seen_ = command.seen_over;
  }
  return command.lane != nullptr;
}

void Device::write(Command& command) {
  expect_if_enabled(command);
  const auto& times = command.profile.times;
  std::array<hvt_value, 9> values{hvt_uint(command.flow), hvt_uint(times[Profile::kQueued]),
                                  hvt_uint(times[Profile::kSubmitted])};
  std::transform(command.work.numbers.begin(), command.work.numbers.end(), values.begin() + 3, hvt_uint);
  const uint64_t start = times[Profile::kStarted];
  const bool deferred = command.before < promised_ || start < command.lane->last_start;
  if (!deferred) command.lane->last_start = start;
  hvt_write_span(command.lane->handle, command.span, start, times[Profile::kEnded], values.data(),
                 deferred ? HVT_DEFERRED : 0);
}

// Under collecting_.
void Device::collect() {
  std::unique_lock lock(mutex_);
  for (std::vector<Command>* commands : {&set_aside_, &arrived_}) {
    for (Command& command : *commands) pending_[command.lane.get()].push_back(std::move(command));
    commands->clear();
  }
  lock.unlock();

  const auto take_if_over = [this](Command& command) {
    if (!command.poll()) return false;
    if (accept(command)) {
      finished_.push_back(std::move(command));
    } else {
      expect(command, false);
    }
    return true;
  };
  for (auto& [lane, commands] : pending_) {
    // Behind an unfinished command of an in-order queue, nothing has started.
    while (!commands.empty()) {
      const MachineTime blocked_until = commands.front().not_yet[Profile::kEnded];
      const bool in_order = commands.front().in_order;
      if (!take_if_over(commands.front())) break;
      commands.pop_front();
      if (!in_order || commands.empty()) continue;
      for (const Profile::Stage stage : {Profile::kStarted, Profile::kEnded}) {
        commands.front().not_yet[stage] = std::max(commands.front().not_yet[stage], blocked_until);
      }
    }
    if (commands.empty() || commands.front().in_order) continue;
    for (size_t left = commands.size(); left > 0; --left) {
      if (!take_if_over(commands.front())) commands.push_back(std::move(commands.front()));
      commands.pop_front();
    }
  }

  size_t unfinished = 0;
  for (const auto& [lane, commands] : pending_) unfinished += commands.size();
  unfinished_.store(unfinished, std::memory_order_relaxed);

  const auto by_start = [](const Command& a, const Command& b) {
    return a.profile.times[Profile::kStarted] < b.profile.times[Profile::kStarted];
  };
  if (!std::is_sorted(finished_.begin(), finished_.end(), by_start))
    std::stable_sort(finished_.begin(), finished_.end(), by_start);
  for (Command& command : finished_) write(command);
  finished_.clear();
}

// A span is converted once the clock has a sample after its end, and the program may never enqueue again.
// Under collecting_.
void Device::sample_past_the_end() {
  const std::deque<Command>& probes = pending_[nullptr];
  if (!probes.empty()) return;
  enqueue_probes(kProbesInBurst);
  const MachineTime deadline = machine_now() + kProbePatience;
  for (collect(); !probes.empty() && machine_now() < deadline; collect()) std::this_thread::sleep_for(50us);
}

void Device::flush() {
  const std::lock_guard lock(collecting_);
  const MachineTime now = machine_now();
  collect();
  // Also while work runs, so that its start has samples near it however long it takes.
  const auto busy = [](const auto& lane) { return !lane.second.empty(); };
  const auto unsampled = [this] { return newest_end_ >= newest_sample_ && newest_end_ != 0; };
  if (unsampled() || std::any_of(pending_.begin(), pending_.end(), busy)) sample_past_the_end();
  if (unsampled()) {
    newest_sample_ = newest_end_ + 1;
    hvt_source_clock_sample(source_, HVT_UNKNOWN_TIME, newest_sample_, newest_end_seen_.count());
  }
  // What was enqueued since the last flush gets until the next one. After that it is deferred.
  promised_ = std::exchange(previous_flush_, now);
  hvt_source_watermark_at(source_, promised_.count());
}

void Device::abandon_pending() {
  const std::lock_guard lock(collecting_);
  collect();
  for (auto& [lane, commands] : pending_) {
    if (lane == nullptr || commands.empty()) continue;
    const auto wanted = [](const Command& command) { return hvt_event_enabled(command.span) != 0; };
    for (Command& command : commands) expect_if_enabled(command);
    hvt_lane_lost(lane->handle,
                  static_cast<uint64_t>(std::count_if(commands.begin(), commands.end(), wanted)));
    HVT_INSTANT("opencl", "unfinished", "command", commands.front().name, "count", commands.size(), "flow",
                Flow{commands.front().flow});
  }
  pending_.clear();
  ++recording_number_;
}

}  // namespace hvtrace::opencl
