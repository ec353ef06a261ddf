// Calls that a driver may block in, made for callers that must not be held up.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>

#include "common/machine_time.hpp"

namespace hvtrace::coproc {

// Runs one job whenever it is asked to, on a thread that starts at the first request. Any thread may call it.
// It is never destroyed, since the job may never return.
class HelperThread {
 public:
  explicit HelperThread(std::function<void()> job) : job_(std::move(job)) {}

  // Asks for a run that begins after this call. Returns whether it was over within `patience`. A run that was
  // waited for in vain is waited for again only with more patience.
  bool run(MachineTime patience);

 private:
  void serve();

  std::function<void()> job_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool started_ = false;
  uint64_t asked_ = 0;
  uint64_t answered_ = 0;
  MachineTime waited_in_vain_{};  // For the run that is going on.
};

}  // namespace hvtrace::coproc
