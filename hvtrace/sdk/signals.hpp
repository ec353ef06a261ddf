#pragma once

#include <pthread.h>

#include <csignal>

namespace hvtrace::sdk {

// Blocks all signals in this thread for a scope. Safe in a signal handler.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

  bool any_was_blocked() const {
    for (int signal = 1; signal < NSIG; ++signal) {
      if (sigismember(&before_, signal) == 1) return true;
    }
    return false;
  }

 private:
  sigset_t before_{};
};

}  // namespace hvtrace::sdk
