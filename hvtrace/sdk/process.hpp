// The source that stands for the process itself, and the way onto its slow paths.
//
// Lock order: the start mutex, the sites' mutex, the list of sources, then the leaves.
#pragma once

#include <array>
#include <cstring>
#include <type_traits>

#include "sdk/source.hpp"

namespace hvtrace::sdk {

// Makes fork() safe for every source. Any thread, any number of times.
void watch_for_fork();

// Null if it has not been started. Safe in a signal handler.
hvt_source* process_source();
// Starts it if need be. Null if that fails, or if this thread is on a slow path already.
hvt_source* start_process_source();

// A copy of a function object, which another thread can run after its maker has given up waiting.
class Errand {
 public:
  Errand() = default;
  template <class Action>
  explicit Errand(const Action& action)
      : run_([](const void* copy, hvt_source& source) -> void* {
          return (*static_cast<const Action*>(copy))(source);
        }) {
    static_assert(std::is_trivially_copyable_v<Action> && sizeof action <= sizeof action_);
    std::memcpy(action_.data(), &action, sizeof action);
  }

  // Null if it threw: the program then goes on untraced.
  void* run(hvt_source& source) const noexcept;

 private:
  void* (*run_)(const void*, hvt_source&) = nullptr;
  alignas(void*) std::array<std::byte, 1088> action_{};  // Room for 63 fields.
};

// Runs work that locks and allocates, which a signal handler must not do. A thread that has a signal blocked
// may be in one, so it hands the work to the service thread and waits for a while. Null if it did not run.
// Keeps errno.
void* run_safely(const Errand& errand);

// `action` takes the process's source, and returns a pointer.
template <class Action>
auto safely(const Action& action) {
  return static_cast<std::invoke_result_t<Action, hvt_source&>>(run_safely(Errand(action)));
}

}  // namespace hvtrace::sdk
