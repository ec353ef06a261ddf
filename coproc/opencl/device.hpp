// An OpenCL device as a source with its own clock.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <vector>

#include "profile.hpp"

namespace hvtrace::opencl {

// Commands are polled, never given completion callbacks: those run on any thread, at times under the driver's
// own lock, and can be slow to register.
//
// Any thread may call the public functions. Lock order: collecting_, then mutex_. The driver is never called
// under mutex_, because a program's callback can enqueue from under the driver's lock; for the same reason a
// program's thread never waits for collecting_ without a limit.
class Device {
 public:
  explicit Device(cl_device_id id);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  bool recording() const { return hvt_source_enabled(source_) != 0; }
  // Collects what has finished, counts the rest as lost, and leaves the recording for good.
  void close();

  std::shared_ptr<Lane> open_lane();
  // The first queue's context also gets a private queue for probes, until its last queue is gone.
  void add_queue(cl_context context);
  void remove_queue(cl_context context);

  // Before each enqueue call. After a pause it samples the clock: a command's own sample comes only when it
  // has finished, which for a long one is too late to bound its start.
  void prepare();
  // Says whether the command is to have a span, which is then counted as lost if the process dies first.
  void expect(Command& command, bool expected);
  // Sets the span's event and name. The name is the kernel's if there is one.
  void name(Command& command, const char* operation);
  // `after_wait`: earlier commands are likely to be over.
  void track(Command command, bool after_wait);
  // The event's reference count, less the layer's own.
  cl_uint references_to(cl_event event);

 private:
  struct Context {
    size_t queues = 0;
    std::shared_ptr<_cl_command_queue> probe_queue;
  };

  void expect_if_enabled(Command& command);
  void flush();
  void abandon_pending();
  void enqueue_probes(size_t count);
  void sample_past_the_end();
  void release_finished();
  void collect();
  bool accept(Command& command);
  void write(Command& command);

  cl_device_id id_;
  std::atomic<MachineTime> last_enqueue_{};
  std::atomic<uint32_t> recording_number_ = 1;
  std::atomic<size_t> unfinished_ = 0;  // As of the last collect().

  std::mutex mutex_;
  std::vector<Command> arrived_;
  std::vector<Command> set_aside_;  // Polled by release_finished(), for the next collect().
  std::vector<std::shared_ptr<Lane>> lanes_;
  std::map<cl_context, Context> contexts_;
  std::map<std::pair<std::string, Work::Kind>, const hvt_event*> spans_;

  std::timed_mutex collecting_;
  std::map<const Lane*, std::deque<Command>> pending_;  // In the order of enqueue; probes under null.
  std::vector<Command> finished_;                       // Kept for its capacity.
  ProfileChecker checker_;
  uint64_t newest_sample_ = 0;
  uint64_t newest_end_ = 0;
  MachineTime newest_end_seen_{};
  MachineTime promised_{};  // The watermark.
  MachineTime previous_flush_{};

  hvt_source* source_ = nullptr;
};

}  // namespace hvtrace::opencl
