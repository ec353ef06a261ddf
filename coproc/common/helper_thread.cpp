#include "common/helper_thread.hpp"

#include <pthread.h>

#include <csignal>
#include <thread>

namespace hvtrace::coproc {

bool HelperThread::run(MachineTime patience) {
  std::unique_lock lock(mutex_);
  if (!started_) {
    // The program's signals are not ours to take, and a new thread inherits the mask.
    sigset_t all;
    sigset_t before;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      std::thread([this] { serve(); }).detach();
      started_ = true;
    } catch (const std::system_error&) {
      // The next request tries again.
    }
    ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }
  const uint64_t request = ++asked_;
  changed_.notify_all();
  if (!started_ || patience <= waited_in_vain_) return false;
  if (changed_.wait_for(lock, patience, [&] { return answered_ >= request; })) return true;
  waited_in_vain_ = patience;
  return false;
}

void HelperThread::serve() {
  ::pthread_setname_np(::pthread_self(), "hvtrace");
  for (std::unique_lock lock(mutex_);; changed_.notify_all()) {
    changed_.wait(lock, [this] { return asked_ > answered_; });
    const uint64_t request = asked_;
    lock.unlock();
    job_();
    lock.lock();
    waited_in_vain_ = {};
    answered_ = request;
  }
}

}  // namespace hvtrace::coproc
