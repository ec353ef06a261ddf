// Runs a sequence of steps, the slow ones away from the event loop. A write to tracefs may patch the kernel's
// code or wait for an RCU grace period, and a change can take thousands of them.
#pragma once

#include <atomic>
#include <ctime>
#include <deque>
#include <future>

#include "base/worker.hpp"

namespace hvtrace {

// One step runs at a time, in the order in which they were added. So what only steps use needs no lock. Steps
// must not throw. Only the loop's thread calls the queue, and never from a step. Its destructor waits for the
// step that is running, and drops the rest.
class StepQueue {
 public:
  using Step = std::function<void()>;

  // `on_progress` runs on the loop after a slow step and the quick ones behind it.
  StepQueue(EventLoop& loop, std::function<void()> on_progress);

  // It runs on the loop: at once, if nothing is ahead of it.
  void add_quick(Step step) { add(std::move(step), false); }
  // It runs on the queue's thread.
  void add_slow(Step step) { add(std::move(step), true); }

  // Blocks until all steps have run. Meanwhile it calls `keep_up` every 20 ms.
  void complete(const std::function<void()>& keep_up);
  // Whether the slow steps have used the processor since the last call. One that hangs has not.
  bool made_progress();
  bool empty() const { return !running_.valid(); }

 private:
  struct Queued {
    Step step;
    bool slow;
  };

  void add(Step step, bool slow);
  void advance();

  EventLoop& loop_;
  std::function<void()> on_progress_;
  std::deque<Queued> queued_;
  std::future<void> running_;
  // The worker's message to the loop holds this weakly, so a message that comes after complete() does
  // nothing.
  std::shared_ptr<bool> awaited_;
  std::atomic<clockid_t> worker_clock_ = 0;  // Of its processor time. 0 until it has begun a step.
  Nanos worked_{};
  Worker worker_;
};

}  // namespace hvtrace
