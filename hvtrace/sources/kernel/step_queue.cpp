#include "sources/kernel/step_queue.hpp"

#include <pthread.h>

#include <utility>

namespace hvtrace {

StepQueue::StepQueue(EventLoop& loop, std::function<void()> on_progress)
    : loop_(loop), on_progress_(std::move(on_progress)), worker_(loop) {}

void StepQueue::add(Step step, bool slow) {
  queued_.push_back({std::move(step), slow});
  advance();
}

void StepQueue::advance() {
  while (!running_.valid() && !queued_.empty()) {
    Queued next = std::move(queued_.front());
    queued_.pop_front();
    if (!next.slow) {
      next.step();
      continue;
    }
    const auto task = std::make_shared<std::packaged_task<void()>>(std::move(next.step));
    running_ = task->get_future();
    awaited_ = std::make_shared<bool>();
    worker_.post([this, task, awaited = std::weak_ptr(awaited_)] {
      if (clockid_t clock{}; ::pthread_getcpuclockid(::pthread_self(), &clock) == 0) worker_clock_ = clock;
      (*task)();
      loop_.post([this, awaited] {
        if (awaited.expired()) return;
        running_.get();
        advance();
        on_progress_();
      });
    });
  }
}

bool StepQueue::made_progress() {
  timespec used{};
  if (worker_clock_ == 0 || ::clock_gettime(worker_clock_, &used) != 0) return false;
  const Nanos worked = std::chrono::seconds{used.tv_sec} + Nanos{used.tv_nsec};
  return std::exchange(worked_, worked) != worked;
}

void StepQueue::complete(const std::function<void()>& keep_up) {
  while (running_.valid()) {
    while (running_.wait_for(20ms) != std::future_status::ready) keep_up();
    running_.get();
    awaited_.reset();
    advance();
  }
}

}  // namespace hvtrace
