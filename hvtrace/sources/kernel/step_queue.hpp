// Runs a sequence of steps, the slow ones away from the event loop. A write to tracefs may patch the kernel's
// code or wait for an RCU grace period, and a change can take thousands of them.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "base/event_loop.hpp"

namespace hvtrace {

// One step runs at a time, in the order in which they were added. So what only steps use needs no lock. Steps
// must not throw. Only the loop's thread calls the queue, and never from a step.
class StepQueue {
 public:
  using Step = std::function<void()>;

  // `on_progress` runs on the loop after a slow step and the quick ones behind it.
  StepQueue(EventLoop& loop, std::function<void()> on_progress);
  // Waits for the step that is running, and drops the rest.
  ~StepQueue();

  // It runs on the loop: at once, if nothing is ahead of it.
  void add_quick(Step step) { add(std::move(step), false); }
  // It runs on the queue's thread.
  void add_slow(Step step) { add(std::move(step), true); }

  // Blocks until all steps have run. Meanwhile it calls `keep_up` every 20 ms.
  void complete(const std::function<void()>& keep_up);
  bool empty() const { return !awaited_; }

 private:
  struct Queued {
    Step step;
    bool slow;
  };

  void add(Step step, bool slow);
  void advance();
  // False if the slow step is still running after 20 ms.
  bool await_step();
  void serve();

  EventLoop& loop_;
  std::function<void()> on_progress_;
  std::deque<Queued> queued_;
  // Set while a slow step is under way. The thread's message to the loop holds it weakly, so a message that
  // comes after complete() does nothing.
  std::shared_ptr<bool> awaited_;
  std::thread thread_;  // Started by the first slow step.

  std::mutex mutex_;  // Guards the members below.
  std::condition_variable changed_;
  Step handed_over_;
  bool step_done_ = false;
  bool ending_ = false;
};

}  // namespace hvtrace
