// An OpenCL device: it collects the commands that have finished, and probes the clock.
#pragma once

#include <deque>

#include "common/helper_thread.hpp"
#include "common/source.hpp"
#include "opencl/profile.hpp"
#include "opencl/quirks.hpp"

namespace hvtrace::opencl {

// Commands are polled, never given completion callbacks: those run on any thread, at times under the driver's
// own lock, and can be slow to register. Where a poll can block, only the helper thread makes one.
//
// Any thread may call the public functions. Lock order: collecting_, then mutex_. The driver is never called
// under mutex_, because a program's callback can enqueue from under the driver's lock; for the same reason a
// program's thread never waits for collecting_ without a limit.
class Device {
 public:
  explicit Device(cl_device_id id);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  bool recording() const { return source_.recording(); }
  const Quirks& quirks() const { return quirks_; }

  std::shared_ptr<coproc::Queue> open_lane();
  // The first queue's context also gets a private queue for probes, until its last queue is gone.
  void add_queue(cl_context context);
  void remove_queue(cl_context context);

  // Before each enqueue call. After a pause it samples the clock: a command's own sample comes only when it
  // has finished, which for a long one is too late to bound its start.
  Command begin(std::shared_ptr<coproc::Queue> lane);
  // For a call that failed.
  void withdraw(Command& command) { source_.withdraw(command); }
  // The span's name is the kernel's if there is one.
  void name(Command& command, std::string_view operation);
  // `after_wait`: earlier commands are likely to be over.
  void track(Command command, bool after_wait);
  // The event's reference count, less the layer's own.
  cl_uint references_to(cl_event event);

 private:
  struct Context {
    size_t queues = 0;
    std::shared_ptr<_cl_command_queue> probe_queue;
  };

  void flush();
  void finish();
  void catch_up();
  void enqueue_probes(size_t count);
  void sample_past_the_end();
  void release_finished();
  void collect();
  void collect_from(std::deque<Command>& commands);
  bool take_if_over(Command& command);
  bool accept(Command& command);
  void write_finished();

  cl_device_id id_;
  const Quirks quirks_{id_};
  std::atomic<bool> queries_block_ = quirks_.queries_block;
  std::atomic<MachineTime> last_enqueue_{};
  std::atomic<size_t> unfinished_ = 0;  // As of the last collect().
  std::once_flag first_command_;

  std::mutex mutex_;
  std::vector<Command> arrived_;
  std::vector<Command> set_aside_;  // Polled by release_finished(), for the next collect().
  std::map<cl_context, Context> contexts_;

  std::timed_mutex collecting_;
  // In the order of enqueue; probes under null.
  std::map<const coproc::Queue*, std::deque<Command>> pending_;
  std::vector<Command> finished_;  // Kept for its capacity.
  ProfileChecker checker_{quirks_.queued_slack};

  coproc::HelperThread helper_;
  coproc::Source source_;  // Last, since it calls back at once.
};

}  // namespace hvtrace::opencl
