#include "sources/kernel/step_queue.hpp"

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

void StepQueue::complete(const std::function<void()>& keep_up) {
  while (running_.valid()) {
    while (running_.wait_for(20ms) != std::future_status::ready) keep_up();
    running_.get();
    awaited_.reset();
    advance();
  }
}

}  // namespace hvtrace
