#include "calls.hpp"

#include <atomic>
#include <hvtrace/trace.hpp>
#include <random>
#include <tuple>
#include <utility>

#include "queues.hpp"

namespace hvtrace::opencl {
namespace {

// Flow ids are shared with all other sources, so these start at random. They stay below 2^53, for JSON.
uint64_t next_flow() {
  static std::atomic<uint64_t> flow = uint64_t{1} << 52 | uint64_t{std::random_device{}()} << 19;
  return ++flow;
}

// Whether this thread has waited for commands since it last enqueued one.
constinit thread_local bool has_waited = false;

// The argument `event`, through which a program asks for the command's event, is the only cl_event*.
template <class Argument>
Argument substitute(Argument argument, cl_event* ours) {
  if constexpr (std::is_same_v<Argument, cl_event*>) {
    return ours;
  } else {
    return argument;
  }
}

// `operation` names the span, `describe` turns the arguments into Work, and `slice` runs the call in a scope.
template <class Result, class... Arguments, class Describe, class Slice>
Result enqueue(Result (*call)(cl_command_queue, Arguments...), const char* operation, Describe describe,
               Slice slice, cl_command_queue queue, std::type_identity_t<Arguments>... arguments) {
  std::optional<Queue> traced = find_recording_queue(queue);
  const std::tuple all{arguments...};
  cl_event* const asked_for = std::get<cl_event*>(all);
  if (!traced) return call(queue, arguments...);

  traced->device->prepare();
  Command command{.lane = std::move(traced->lane), .flow = next_flow(), .in_order = traced->in_order};
  // Before the call, since the command itself may end the process.
  traced->device->expect(command, true);
  cl_event event = nullptr;
  const Result result = slice(command.flow, [&] {
    command.before = machine_now();
    const Result returned = call(queue, substitute(arguments, &event)...);
    command.after = machine_now();
    return returned;
  });
  if (event == nullptr) {
    traced->device->expect(command, false);
    return result;
  }
  if (asked_for != nullptr) {
    driver->clRetainEvent(event);
    *asked_for = event;
  }
  command.event.reset(event);
  // Only now are the arguments known to be valid.
  command.work = describe(all);
  traced->device->name(command, operation);
  traced->device->track(std::move(command), std::exchange(has_waited, false));
  return result;
}

// The numbers are positions among the arguments that follow the queue.
constexpr auto kPlain = [](const auto&) { return Work{}; };

template <size_t Size>
constexpr auto kBytes = [](const auto& all) { return Work::bytes(std::get<Size>(all)); };

size_t volume(const size_t* region) { return region[0] * region[1] * region[2]; }

template <size_t Region>
constexpr auto kRect = [](const auto& all) { return Work::bytes(volume(std::get<Region>(all))); };

template <size_t Image, size_t Region>
constexpr auto kPixels = [](const auto& all) {
  const auto pixel = info<size_t>(driver->clGetImageInfo, std::get<Image>(all), CL_IMAGE_ELEMENT_SIZE);
  return Work::bytes(pixel * volume(std::get<Region>(all)));
};

constexpr auto kTask = [](const auto& all) {
  return Work{Work::Kind::kKernel, {1, 1, 1, 1, 1, 1}, std::get<0>(all)};
};

constexpr auto kRange = [](const auto& all) {
  const size_t* global = std::get<3>(all);
  const size_t* local = std::get<4>(all);
  Work work{Work::Kind::kKernel, {}, std::get<0>(all)};
  for (size_t axis = 0; axis < 3; ++axis) {
    const bool used = axis < std::get<1>(all);
    work.numbers[axis] = global == nullptr ? 0 : used ? global[axis] : 1;
    work.numbers[3 + axis] = local == nullptr ? 0 : used ? local[axis] : 1;
  }
  return work;
};

// These calls of OpenCL 1.1 give no event. A marker right behind one ends when it does, and stands in for it.
template <auto Call, class... Arguments>
cl_int with_marker(cl_command_queue queue, cl_event* event, Arguments... arguments) {
  const cl_int status = (driver->*Call)(queue, arguments...);
  if (status == CL_SUCCESS && event != nullptr) driver->clEnqueueMarker(queue, event);
  return status;
}
constexpr auto kBarrier = &with_marker<&cl_icd_dispatch::clEnqueueBarrier>;
constexpr auto kWait = &with_marker<&cl_icd_dispatch::clEnqueueWaitForEvents, cl_uint, const cl_event*>;

}  // namespace

// Macros, because each call needs a call site of its own with a literal name.
#define ENQUEUE(Name, call, describe, ...)                          \
  enqueue(                                                          \
      call, #Name, describe,                                        \
      [](uint64_t flow, auto run) {                                 \
        HVT_SCOPE("opencl", "clEnqueue" #Name, "flow", Flow{flow}); \
        return run();                                               \
      },                                                            \
      __VA_ARGS__)

#define HOOK_ENQUEUE(Name, ...)                                                        \
  layer.clEnqueue##Name = [](cl_command_queue queue, auto... arguments) {              \
    return ENQUEUE(Name, driver->clEnqueue##Name, (__VA_ARGS__), queue, arguments...); \
  }

#define HOOK_SLICE(name, waits)        \
  layer.name = [](auto... arguments) { \
    has_waited |= (waits);             \
    HVT_SCOPE("opencl", #name);        \
    return driver->name(arguments...); \
  }

void hook_calls(cl_icd_dispatch& layer) {
  HOOK_ENQUEUE(NDRangeKernel, kRange);
  HOOK_ENQUEUE(Task, kTask);
  HOOK_ENQUEUE(NativeKernel, kPlain);

  HOOK_ENQUEUE(ReadBuffer, kBytes<3>);
  HOOK_ENQUEUE(WriteBuffer, kBytes<3>);
  HOOK_ENQUEUE(CopyBuffer, kBytes<4>);
  HOOK_ENQUEUE(FillBuffer, kBytes<4>);
  HOOK_ENQUEUE(MapBuffer, kBytes<4>);
  HOOK_ENQUEUE(ReadBufferRect, kRect<4>);
  HOOK_ENQUEUE(WriteBufferRect, kRect<4>);
  HOOK_ENQUEUE(CopyBufferRect, kRect<4>);
  HOOK_ENQUEUE(UnmapMemObject, kPlain);
  HOOK_ENQUEUE(MigrateMemObjects, kPlain);

  HOOK_ENQUEUE(ReadImage, kPixels<0, 3>);
  HOOK_ENQUEUE(WriteImage, kPixels<0, 3>);
  HOOK_ENQUEUE(FillImage, kPixels<0, 3>);
  HOOK_ENQUEUE(CopyImage, kPixels<0, 4>);
  HOOK_ENQUEUE(CopyImageToBuffer, kPixels<0, 3>);
  HOOK_ENQUEUE(CopyBufferToImage, kPixels<1, 4>);
  HOOK_ENQUEUE(MapImage, kPixels<0, 4>);

  HOOK_ENQUEUE(SVMMemcpy, kBytes<3>);
  HOOK_ENQUEUE(SVMMemFill, kBytes<3>);
  HOOK_ENQUEUE(SVMMap, kBytes<3>);
  HOOK_ENQUEUE(SVMUnmap, kPlain);
  HOOK_ENQUEUE(SVMFree, kPlain);
  HOOK_ENQUEUE(SVMMigrateMem, kPlain);

  HOOK_ENQUEUE(MarkerWithWaitList, kPlain);
  HOOK_ENQUEUE(BarrierWithWaitList, kPlain);

  layer.clEnqueueMarker = [](cl_command_queue queue, cl_event* event) {
    // With no event it must fail.
    return event == nullptr ? driver->clEnqueueMarker(queue, event)
                            : ENQUEUE(Marker, driver->clEnqueueMarker, kPlain, queue, event);
  };
  layer.clEnqueueBarrier = [](cl_command_queue queue) {
    return ENQUEUE(Barrier, kBarrier, kPlain, queue, nullptr);
  };
  layer.clEnqueueWaitForEvents = [](cl_command_queue queue, cl_uint count, const cl_event* events) {
    return ENQUEUE(WaitForEvents, kWait, kPlain, queue, nullptr, count, events);
  };

  HOOK_SLICE(clBuildProgram, false);
  HOOK_SLICE(clCompileProgram, false);
  HOOK_SLICE(clLinkProgram, false);
  HOOK_SLICE(clFlush, false);
  HOOK_SLICE(clFinish, true);
  HOOK_SLICE(clWaitForEvents, true);
}

}  // namespace hvtrace::opencl
