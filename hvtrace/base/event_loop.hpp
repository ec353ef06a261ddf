// Asio behind a light header. Everything here, callbacks included, belongs to the loop's one thread.
#pragma once

#include <functional>
#include <initializer_list>
#include <memory>

#include "base/task.hpp"
#include "base/units.hpp"

namespace hvtrace {

class EventLoop {
 public:
  using Callback = std::function<void()>;

  // Keeps a callback registered. It may be dropped at any time, even by that callback.
  class Subscription {
   public:
    virtual ~Subscription() = default;
  };
  using Handle = std::unique_ptr<Subscription>;

  EventLoop();
  ~EventLoop();

  // Level-triggered. The descriptor stays the caller's, and is made non-blocking.
  [[nodiscard]] Handle on_readable(int fd, Callback callback);
  [[nodiscard]] Handle on_writable(int fd, Callback callback);
  [[nodiscard]] Handle on_signals(std::initializer_list<int> signals, std::function<void(int)> callback);
  [[nodiscard]] Handle after(Nanos delay, Callback callback);
  [[nodiscard]] Handle every(Nanos period, Callback callback);

  // Runs `callback` on the loop's thread. Any thread may call this.
  void post(Callback callback);

  // Waits until `done` holds (true) or `limit` has passed (false). `done` is asked after every callback, so
  // keep it cheap. Tasks go on between callbacks, never inside one, in the order in which they began to wait.
  Task<bool> until(std::function<bool()> done, Nanos limit = kNever);
  Task<> sleep(Nanos delay);
  // Starts a task that nobody awaits. Its exception comes out of the loop, as a callback's does.
  Task<> spawn(Task<> task);
  // Awaits the task, but cancels it and gives false if `cancelled` holds first.
  Task<bool> unless(std::function<bool()> cancelled, Task<> task);

  // These two run the loop, so they are for a program's top level: never for a callback or a task. The
  // exceptions of callbacks pass through. The first returns as until() does.
  bool run_until(const std::function<bool()>& done, Nanos limit = kNever);
  template <class Result>
  Result run(Task<Result> task) {
    task.start();
    run_until([&] { return !task.running(); });
    return task.result();
  }

 private:
  struct Context;
  std::unique_ptr<Context> context_;
};

}  // namespace hvtrace
