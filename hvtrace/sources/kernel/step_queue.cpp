#include "sources/kernel/step_queue.hpp"

#include <csignal>
#include <utility>

namespace hvtrace {

StepQueue::StepQueue(EventLoop& loop, std::function<void()> on_progress)
    : loop_(loop), on_progress_(std::move(on_progress)) {}

StepQueue::~StepQueue() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    ending_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void StepQueue::add(Step step, bool slow) {
  queued_.push_back({std::move(step), slow});
  advance();
}

void StepQueue::advance() {
  while (!awaited_ && !queued_.empty()) {
    Queued next = std::move(queued_.front());
    queued_.pop_front();
    if (!next.slow) {
      next.step();
      continue;
    }
    if (!thread_.joinable()) thread_ = std::thread([this] { serve(); });
    awaited_ = std::make_shared<bool>();
    const std::lock_guard lock(mutex_);
    step_done_ = false;
    handed_over_ = [this, step = std::move(next.step), awaited = std::weak_ptr(awaited_)] {
      step();
      loop_.post([this, awaited] {
        if (awaited.expired()) return;
        // The thread is about to mark the step as done.
        while (!await_step()) {
        }
        advance();
        on_progress_();
      });
    };
    changed_.notify_all();
  }
}

bool StepQueue::await_step() {
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, 20ms, [this] { return step_done_; })) return false;
  awaited_.reset();
  return true;
}

void StepQueue::serve() {
  sigset_t all;
  sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, nullptr);
  for (std::unique_lock lock(mutex_);; changed_.notify_all()) {
    changed_.wait(lock, [this] { return ending_ || handed_over_; });
    if (!handed_over_) return;
    Step step = std::exchange(handed_over_, nullptr);
    lock.unlock();
    std::exchange(step, nullptr)();
    lock.lock();
    step_done_ = true;
  }
}

void StepQueue::complete(const std::function<void()>& keep_up) {
  while (awaited_) {
    while (!await_step()) keep_up();
    advance();
  }
}

}  // namespace hvtrace
