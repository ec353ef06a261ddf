#include "base/worker.hpp"

#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "base/command_line.hpp"

namespace hvtrace {

struct Worker::State {
  // Returns null once the worker is ending and has nothing left to do.
  std::function<void()> next_job() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [this] { return ending || !jobs.empty(); });
    if (jobs.empty()) return nullptr;
    std::function<void()> job = std::move(jobs.front());
    jobs.pop_front();
    return job;
  }

  void print_messages() {
    std::unique_lock lock(mutex);
    const std::vector<std::string> taken = std::exchange(messages, {});
    lock.unlock();
    for (const std::string& message : taken) inform(message);
  }

  std::thread thread;  // Started by the first job.
  std::mutex mutex;    // Guards the members below.
  std::condition_variable changed;
  std::deque<std::function<void()>> jobs;
  std::vector<std::string> messages;
  bool ending = false;
};

Worker::Worker(EventLoop& loop) : loop_(loop), state_(std::make_shared<State>()) {}

Worker::~Worker() {
  {
    const std::lock_guard lock(state_->mutex);
    state_->ending = true;
  }
  state_->changed.notify_one();
  if (state_->thread.joinable()) state_->thread.join();
  state_->print_messages();
}

void Worker::post(std::function<void()> job) {
  {
    const std::lock_guard lock(state_->mutex);
    state_->jobs.push_back(std::move(job));
  }
  if (state_->thread.joinable()) return state_->changed.notify_one();
  state_->thread = std::thread([state = state_, &loop = loop_] {
    sigset_t all;
    sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, nullptr);
    const MessageTap tap([&](const std::string& message) {
      const std::lock_guard lock(state->mutex);
      state->messages.push_back(message);
      loop.post([state] { state->print_messages(); });
    });
    while (const std::function<void()> next = state->next_job()) next();
  });
}

}  // namespace hvtrace
