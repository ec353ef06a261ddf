// What the layer does around any call that enqueues a command.
#pragma once

#include <hvtrace/trace.hpp>
#include <tuple>
#include <utility>

#include "opencl/queues.hpp"

namespace hvtrace::opencl {

// Whether this thread has waited for commands since it last enqueued one.
inline constinit thread_local bool has_waited = false;

// The argument `event`, through which a program asks for the command's event, is the only cl_event*.
template <class Argument>
Argument substitute(Argument argument, cl_event* ours) {
  if constexpr (std::is_same_v<Argument, cl_event*>) {
    return ours;
  } else {
    return argument;
  }
}

// Reads, writes and maps take the memory and then whether to block.
template <class... Others>
bool is_blocking_transfer(cl_mem /*memory*/, cl_bool blocking, Others... /*others*/) {
  return blocking != CL_FALSE;
}
bool is_blocking_transfer(auto... /*arguments*/) { return false; }

// `operation` names the span, `describe` turns the arguments into Work, and `slice` runs the call in a scope.
template <class Call, class Describe, class Slice, class... Arguments>
auto enqueue(Call call, std::string_view operation, Describe describe, Slice slice, cl_command_queue queue,
             Arguments... arguments) {
  std::optional<Queue> traced = find_recording_queue(queue);
  const std::tuple all{arguments...};
  cl_event* const asked_for = std::get<cl_event*>(all);
  if (!traced) return call(queue, arguments...);

  // Before the call, since the command itself may end the process.
  Command command = traced->device->begin(std::move(traced->lane));
  command.in_order = traced->in_order;
  cl_event event = nullptr;
  const auto result = slice(command.flow, [&] {
    command.before = machine_now();
    const auto returned = call(queue, substitute(arguments, &event)...);
    command.after = machine_now();
    return returned;
  });
  if (event == nullptr) {
    traced->device->withdraw(command);
    return result;
  }
  if (asked_for != nullptr) {
    driver->clRetainEvent(event);
    *asked_for = event;
  }
  command.event.reset(event);
  if (traced->device->quirks().transfers_need_flush && is_blocking_transfer(arguments...))
    driver->clFlush(queue);
  // Only now are the arguments known to be valid.
  command.work = describe(all);
  traced->device->name(command, operation);
  traced->device->track(std::move(command), std::exchange(has_waited, false));
  return result;
}

// The numbers are positions among the arguments that follow the queue.
inline constexpr auto kPlain = [](const auto&) { return Work{}; };

template <size_t Size>
inline constexpr auto kBytes = [](const auto& all) { return Work::bytes(std::get<Size>(all)); };

// A macro, because each call needs a call site of its own with a literal name.
#define ENQUEUE(Name, call, describe, ...)                          \
  enqueue(                                                          \
      call, #Name, describe,                                        \
      [](uint64_t flow, auto run) {                                 \
        HVT_SCOPE("opencl", "clEnqueue" #Name, "flow", Flow{flow}); \
        return run();                                               \
      },                                                            \
      __VA_ARGS__)

}  // namespace hvtrace::opencl
