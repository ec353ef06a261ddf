#include "opencl/device.hpp"

#include <algorithm>
#include <hvtrace/trace.hpp>
#include <thread>
#include <utility>

namespace hvtrace::opencl {
namespace {

using namespace std::chrono_literals;
using coproc::DeviceTime;

// Some drivers slow down with every live event, so a program's own thread collects when this many have
// arrived.
constexpr size_t kCollectAfter = 512;
// After a wait, this many are enough.
constexpr size_t kCollectAfterWait = 32;
// Collecting may poll all of these, so with more a wait is no reason for it.
constexpr size_t kFewUnfinished = 16;
constexpr size_t kProbesInBurst = 4;
constexpr MachineTime kProbePatience = 2ms;
// The first call into a driver can be slow, so one probe is not enough.
constexpr size_t kProbesAfterPause = 2;
constexpr MachineTime kPause = 50ms;
constexpr MachineTime kLockPatience = 200ms;
// For the helper thread, in each round and in the last.
constexpr MachineTime kHelperPatience = 20ms;
constexpr MachineTime kLastPatience = 500ms;
// A query that takes this long, about a command that ran for at least half as long, has waited for it.
constexpr MachineTime kBlockedQuery = 50ms;

const coproc::Shape& shape_of(Work::Kind kind) {
  const auto with = [](std::initializer_list<const char*> numbers) {
    coproc::Shape shape{"opencl",
                        HVT_KIND_SPAN,
                        {{"flow", HVT_TYPE_FLOW}, {"queued", HVT_TYPE_TIME}, {"submitted", HVT_TYPE_TIME}}};
    for (const char* number : numbers) shape.fields.push_back({number, HVT_TYPE_UINT});
    return shape;
  };
  static const auto* const shapes = new std::array{
      with({}), with({"bytes"}), with({"global_x", "global_y", "global_z", "local_x", "local_y", "local_z"})};
  return shapes->at(static_cast<size_t>(kind));
}

}  // namespace

Device::Device(cl_device_id id)
    : id_(id),
      helper_([this] { catch_up(); }),
      source_(source_name(id), "opencl", {[this] { flush(); }, [this] { finish(); }}) {
  coproc::Source::close_all_at_exit();
}

std::shared_ptr<coproc::Queue> Device::open_lane() {
  return source_.open_queue([](size_t number) { return "queue " + std::to_string(number); });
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
  if (queries_block_) {
    if (recording()) helper_.run(kHelperPatience);
  } else if (const std::unique_lock collecting(collecting_, std::try_to_lock); collecting && recording()) {
    collect();
    std::unique_lock lock(mutex_);
    const bool last = contexts_.size() == 1 && contexts_[context].queues == 1;
    lock.unlock();
    if (last && source_.lacks_sample()) sample_past_the_end();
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
    Command probe{{.before = before, .after = machine_now()}, OwnedEvent{event}};
    probe.in_order = probe.is_marker = true;
    const std::lock_guard arriving(mutex_);
    arrived_.push_back(std::move(probe));
  }
  driver->clFlush(queue.get());
}

Command Device::begin(std::shared_ptr<coproc::Queue> lane) {
  const MachineTime now = machine_now();
  if (now - last_enqueue_.exchange(now, std::memory_order_relaxed) > kPause)
    enqueue_probes(kProbesAfterPause);
  return {source_.begin(std::move(lane), coproc::take_flows())};
}

void Device::name(Command& command, std::string_view operation) {
  const std::string kernel =
      command.work.kernel != nullptr
          ? info<std::string>(driver->clGetKernelInfo, command.work.kernel, CL_KERNEL_FUNCTION_NAME)
          : "";
  command.is_marker =
      operation.starts_with("Marker") || operation.starts_with("Barrier") || operation == "WaitForEvents";
  source_.name(command, source_.event(shape_of(command.work.kind), kernel.empty() ? operation : kernel));
}

// After a wait it collects sooner. The driver's events are then still in the cache, and go back to its
// allocator in small numbers. To collect each by itself would cost more, since a thread that has slept finds
// none of that code in the cache.
void Device::track(Command command, bool after_wait) {
  // A driver may have put off registering its exit handlers until now.
  std::call_once(first_command_, coproc::Source::close_all_at_exit);
  std::unique_lock lock(mutex_);
  arrived_.push_back(std::move(command));
  const size_t arrived = arrived_.size();
  lock.unlock();
  if (queries_block_) {
    if (arrived % kCollectAfter == 0) helper_.run(0ns);
    return;
  }
  const bool many = arrived >= kCollectAfter;
  const bool likely_over = after_wait && unfinished_.load(std::memory_order_relaxed) < kFewUnfinished;
  if (!many && !(likely_over && arrived >= kCollectAfterWait)) return;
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
  const std::unique_lock collecting(collecting_, queries_block_ ? kProbePatience : kLockPatience);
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
    if (!command.queue) return false;
    source_.withdraw(command);
    HVT_INSTANT("opencl", "failed", "command", command.span->name, "status", command.status, "flow",
                Flow{command.flow});
    return false;
  }
  if (const char* problem = checker_.check(command)) {
    if (command.queue) source_.report_impossible(command, problem, times);
    return false;
  }
  // QUEUED may have been moved back by the slack, to an early start.
  const bool moved = times[Profile::kQueued] == times[Profile::kStarted];
  source_.sample(command.before - quirks_.queued_slack * (moved ? 2 : 1), DeviceTime{times[Profile::kQueued]},
                 command.after + quirks_.queued_slack);
  const MachineTime ran{static_cast<int64_t>(times[Profile::kEnded] - times[Profile::kStarted])};
  if (command.last_query_took > kBlockedQuery && ran > command.last_query_took / 2) queries_block_ = true;
  return command.queue != nullptr;
}

void Device::write_finished() {
  const auto start_of = [](const Command& command) { return command.profile.times[Profile::kStarted]; };
  if (!std::ranges::is_sorted(finished_, {}, start_of)) std::ranges::stable_sort(finished_, {}, start_of);
  for (Command& command : finished_) {
    const auto& times = command.profile.times;
    std::array<hvt_value, 9> values{hvt_uint(command.flow), hvt_uint(times[Profile::kQueued]),
                                    hvt_uint(times[Profile::kSubmitted])};
    std::ranges::transform(command.work.numbers, values.begin() + 3, hvt_uint);
    source_.write(command, DeviceTime{start_of(command)}, DeviceTime{times[Profile::kEnded]},
                  std::span(values).first(shape_of(command.work.kind).fields.size()));
  }
  finished_.clear();
}

bool Device::take_if_over(Command& command) {
  // The next query may take as long as its command.
  if (queries_block_) write_finished();
  if (!command.poll()) return false;
  if (accept(command)) finished_.push_back(std::move(command));
  return true;
}

void Device::collect_from(std::deque<Command>& commands) {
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
  if (commands.empty() || commands.front().in_order) return;
  for (size_t left = commands.size(); left > 0; --left) {
    if (!take_if_over(commands.front())) commands.push_back(std::move(commands.front()));
    commands.pop_front();
  }
}

// Under collecting_.
void Device::collect() {
  std::unique_lock lock(mutex_);
  for (std::vector<Command>* commands : {&set_aside_, &arrived_}) {
    for (Command& command : *commands) pending_[command.queue.get()].push_back(std::move(command));
    commands->clear();
  }
  lock.unlock();

  size_t unfinished = 0;
  for (auto& [lane, commands] : pending_) {
    collect_from(commands);
    unfinished += commands.size();
  }
  unfinished_.store(unfinished, std::memory_order_relaxed);
  write_finished();
}

// Under collecting_.
void Device::sample_past_the_end() {
  const std::deque<Command>& probes = pending_[nullptr];
  if (!probes.empty()) return;
  enqueue_probes(kProbesInBurst);
  const MachineTime deadline = machine_now() + kProbePatience;
  for (collect(); !probes.empty() && machine_now() < deadline; collect()) std::this_thread::sleep_for(50us);
}

void Device::catch_up() {
  const std::lock_guard lock(collecting_);
  // The helper may come to this after the process has begun to exit.
  if (!recording()) return;
  collect();
  // Also while work runs, so that its start has samples near it however long it takes.
  const auto busy = [](const auto& lane) { return !lane.second.empty(); };
  if (recording() && (source_.lacks_sample() || std::any_of(pending_.begin(), pending_.end(), busy)))
    sample_past_the_end();
}

void Device::flush() {
  if (queries_block_) {
    helper_.run(kHelperPatience);
  } else {
    catch_up();
  }
}

// What the helper is stuck with stays expected, and so is counted as lost too.
void Device::finish() {
  std::unique_lock lock(collecting_, std::defer_lock);
  if (queries_block_) {
    if (!helper_.run(kLastPatience) || !lock.try_lock_for(kHelperPatience)) return;
  } else {
    lock.lock();
    collect();
  }
  for (auto& [lane, commands] : pending_) {
    if (lane == nullptr || commands.empty()) continue;
    for (Command& command : commands) source_.lose(command);
    source_.report_unfinished(commands.front(), commands.size());
  }
  pending_.clear();
}

}  // namespace hvtrace::opencl
