// A thread for calls that may block, so that the event loop never does.
#pragma once

#include <type_traits>

#include "base/event_loop.hpp"

namespace hvtrace {

// Jobs run one at a time, in the order given, so state that only they touch needs no lock. What they print
// with inform() or warn() is printed by the loop's thread. Only that thread calls a Worker.
class Worker {
 public:
  explicit Worker(EventLoop& loop);
  // Waits for the jobs that are left. Declare a Worker after all that its jobs use.
  ~Worker();

  // The job must not throw.
  void post(std::function<void()> job);

  // Gives the call's value or exception. Cancelling the task does not cancel the call, so the call must not
  // refer to the caller's local variables.
  template <class Call>
  Task<std::invoke_result_t<Call>> run(Call call) {
    using Result = std::invoke_result_t<Call>;
    const auto reply = std::make_shared<Reply<Result>>();
    post([reply, call = std::make_shared<Call>(std::move(call)), &loop = loop_] {
      try {
        if constexpr (std::is_void_v<Result>) {
          (*call)();
        } else {
          reply->return_value((*call)());
        }
      } catch (...) {
        reply->unhandled_exception();
      }
      loop.post([reply] { reply->arrived = true; });
    });
    return receive(loop_, reply);
  }

 private:
  template <class Result>
  struct Reply : Completion<Result> {
    bool arrived = false;
  };
  template <class Result>
  static Task<Result> receive(EventLoop& loop, std::shared_ptr<Reply<Result>> reply) {
    co_await loop.until([&] { return reply->arrived; });
    co_return reply->take();
  }
  struct State;

  EventLoop& loop_;
  std::shared_ptr<State> state_;
};

}  // namespace hvtrace
