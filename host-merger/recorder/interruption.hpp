// Turns Ctrl-C and its kin into a flag, so that everything is cleaned up on the way out.
#pragma once

#include <csignal>

#include "base/error.hpp"
#include "base/event_loop.hpp"

namespace hvtrace {

class Interruption {
 public:
  explicit Interruption(EventLoop& loop)
      : loop_(loop),
        handle_(loop.on_signals({SIGINT, SIGTERM, SIGHUP}, [this](int number) { signal_ = number; })) {}

  // The last signal, or 0.
  int signal() const { return signal_; }

  // Awaits the task. If a signal comes first, cancels it and throws Error.
  Task<> guard(Task<> task) {
    const bool finished = co_await loop_.unless([this] { return signal_ != 0; }, std::move(task));
    if (!finished) throw Error("interrupted before the recording began");
  }
  // For a program's top level, while it polls for something else. Throws Error if there has been a signal.
  void check() { loop_.run(guard(loop_.sleep(1ms))); }

 private:
  EventLoop& loop_;
  int signal_ = 0;
  EventLoop::Handle handle_;
};

}  // namespace hvtrace
