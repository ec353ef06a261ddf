// A coroutine that waits for something without holding up the event loop.
//
// GCC 12 destroys some temporaries of a co_await expression twice: lambdas that capture by value, and
// aggregates in braces. Give those a name first.
#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

namespace hvtrace {

// The value or the exception that some work ended with.
template <class Result>
class Completion {
 public:
  void return_value(Result result) { result_.emplace(std::move(result)); }
  void unhandled_exception() { error_ = std::current_exception(); }
  Result take() {
    if (error_) std::rethrow_exception(error_);
    return std::move(*result_);
  }

 private:
  std::optional<Result> result_;
  std::exception_ptr error_;
};

template <>
class Completion<void> {
 public:
  void return_void() {}
  void unhandled_exception() { error_ = std::current_exception(); }
  void take() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::exception_ptr error_;
};

// A task does nothing until it is awaited or started. Destroying it cancels it where it waits: its local
// variables are destroyed, and so is the task that it awaits. A task must not destroy itself. Arguments that
// it takes by reference must outlive it.
template <class Result = void>
class [[nodiscard]] Task {
 public:
  struct promise_type : Completion<Result> {
    struct ResumeCaller : std::suspend_always {
      std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> self) const noexcept {
        return self.promise().caller;
      }
    };
    Task get_return_object() { return Task(std::coroutine_handle<promise_type>::from_promise(*this)); }
    std::suspend_always initial_suspend() const noexcept { return {}; }
    ResumeCaller final_suspend() const noexcept { return {}; }

    std::coroutine_handle<> caller = std::noop_coroutine();
  };

  Task() = default;
  Task(Task&& other) noexcept : coroutine_(std::exchange(other.coroutine_, nullptr)) {}
  Task& operator=(Task other) noexcept {
    std::swap(coroutine_, other.coroutine_);
    return *this;
  }
  ~Task() {
    if (coroutine_) coroutine_.destroy();
  }

  // Runs it up to its first wait, in place of awaiting it.
  void start() { coroutine_.resume(); }
  bool running() const { return coroutine_ && !coroutine_.done(); }
  // Once it has ended: its value, or its exception.
  Result result() { return coroutine_.promise().take(); }

  struct Awaiter : std::suspend_always {
    std::coroutine_handle<> await_suspend(std::coroutine_handle<> caller) const noexcept {
      coroutine.promise().caller = caller;
      return coroutine;
    }
    Result await_resume() const { return coroutine.promise().take(); }

    std::coroutine_handle<promise_type> coroutine;
  };
  Awaiter operator co_await() const noexcept { return {{}, coroutine_}; }

 private:
  explicit Task(std::coroutine_handle<promise_type> coroutine) : coroutine_(coroutine) {}

  std::coroutine_handle<promise_type> coroutine_;
};

}  // namespace hvtrace
