// Asio behind a light header. Everything here, callbacks included, belongs to the loop's one thread.
#pragma once

#include <functional>
#include <initializer_list>
#include <memory>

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

  // Runs callbacks until `done` holds (true) or `limit` has passed (false). Their exceptions pass through.
  bool run_until(const std::function<bool()>& done, Nanos limit = kNever);

 private:
  struct Context;
  std::unique_ptr<Context> context_;
};

}  // namespace hvtrace
