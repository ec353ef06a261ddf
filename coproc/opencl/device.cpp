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
constexpr size_t kProbesInBurst = 4;
constexpr MachineTime kProbePatience = 2ms;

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
  std::shared_ptr<_cl_command_queue> released_unlocked;
  const std::lock_guard lock(mutex_);
  if (--contexts_[context].queues > 0) return;
  released_unlocked = std::move(contexts_[context].probe_queue);
  contexts_.erase(context);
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
}

void Device::track(Command command) {
  std::unique_lock lock(mutex_);
  arrived_.push_back(std::move(command));
  const bool many = arrived_.size() >= kCollectAfter;
  lock.unlock();
  if (!many) return;
  if (const std::unique_lock collecting(collecting_, std::try_to_lock); collecting) collect();
}

bool Device::holds(cl_event event) {
  const auto is_it = [event](const Command& command) { return command.event.get() == event; };
  const std::unique_lock collecting(collecting_, std::try_to_lock);
  if (collecting && std::any_of(pending_.begin(), pending_.end(), is_it)) return true;
  const std::lock_guard lock(mutex_);
  return std::any_of(arrived_.begin(), arrived_.end(), is_it);
}

// Returns whether the command is over.
bool Device::examine(const Command& command, std::vector<Finished>& finished) {
  const auto status =
      info<cl_int>(driver->clGetEventInfo, command.event.get(), CL_EVENT_COMMAND_EXECUTION_STATUS);
  if (status > CL_COMPLETE) return false;
  if (!command.lane) --probes_pending_;
  if (status < CL_COMPLETE) {
    if (command.lane)
      HVT_INSTANT("opencl", "failed", "command", command.name, "status", status, "flow", Flow{command.flow});
    return true;
  }
  Profile profile = Profile::read(command.event.get());
  const MachineTime seen = machine_now();
  if (const char* problem = checker_.check(profile, command, seen)) {
    if (!command.lane) return true;
    HVT_INSTANT("opencl", "impossible_times", "command", command.name, "problem", problem, "flow",
                Flow{command.flow}, "queued", profile.times[0], "submitted", profile.times[1], "started",
                profile.times[2], "ended", profile.times[3]);
    return true;
  }
  hvt_source_clock_sample(source_, command.before.count(), profile.times[Profile::kQueued],
                          command.after.count());
  newest_sample_ = std::max(newest_sample_, profile.times[Profile::kQueued]);
  if (command.lane) {
    finished.push_back({&command, profile});
    if (profile.times[Profile::kEnded] >= newest_end_) {
      newest_end_ = profile.times[Profile::kEnded];
      newest_end_seen_ = seen;
    }
  }
  return true;
}

void Device::write(const Finished& finished) {
  const Command& command = *finished.command;
  const auto& times = finished.profile.times;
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
  std::move(arrived_.begin(), arrived_.end(), std::back_inserter(pending_));
  arrived_.clear();
  lock.unlock();

  std::vector<Finished> finished;
  std::vector<Command> unfinished;
  std::vector<const Lane*> blocked;
  for (Command& command : pending_) {
    // Behind an unfinished command of an in-order queue, nothing has finished.
    const bool behind = std::find(blocked.begin(), blocked.end(), command.lane.get()) != blocked.end();
    if (!behind && examine(command, finished)) continue;
    if (!behind && command.in_order) blocked.push_back(command.lane.get());
    unfinished.push_back(std::move(command));
  }
  std::stable_sort(finished.begin(), finished.end(), [](const Finished& a, const Finished& b) {
    return a.profile.times[Profile::kStarted] < b.profile.times[Profile::kStarted];
  });
  for (const Finished& command : finished) write(command);
  pending_ = std::move(unfinished);
}

// A span is converted once the clock has a sample after its end, and the program may never enqueue again. A
// marker on a private queue gives one, on drivers with no other way to read the clock. Under collecting_.
void Device::probe() {
  std::unique_lock lock(mutex_);
  const auto queue = contexts_.empty() ? nullptr : contexts_.begin()->second.probe_queue;
  lock.unlock();
  if (!queue || probes_pending_ > 0) return;
  const size_t first = pending_.size();
  for (size_t i = 0; i < kProbesInBurst; ++i) {
    cl_event event = nullptr;
    const MachineTime before = machine_now();
    if (driver->clEnqueueMarker(queue.get(), &event) != CL_SUCCESS) break;
    const MachineTime after = machine_now();
    pending_.push_back({.event = OwnedEvent{event}, .before = before, .after = after});
    ++probes_pending_;
  }
  driver->clFlush(queue.get());
  for (const MachineTime deadline = machine_now() + kProbePatience;
       pending_.size() > first && machine_now() < deadline;) {
    if (info<cl_int>(driver->clGetEventInfo, pending_.back().event.get(),
                     CL_EVENT_COMMAND_EXECUTION_STATUS) <= CL_COMPLETE) {
      break;
    }
    std::this_thread::sleep_for(50us);
  }
  collect();
}

void Device::flush() {
  const std::lock_guard lock(collecting_);
  const MachineTime now = machine_now();
  collect();
  // Also while work runs, so that its start has samples near it however long it takes.
  if (newest_end_ >= newest_sample_ || !pending_.empty()) probe();
  if (newest_end_ >= newest_sample_ && newest_end_ != 0) {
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
  for (const Command& command : pending_) {
    if (command.lane && hvt_event_enabled(command.span) != 0) hvt_lane_lost(command.lane->handle, 1);
  }
  pending_.clear();
  probes_pending_ = 0;
}

}  // namespace hvtrace::opencl
