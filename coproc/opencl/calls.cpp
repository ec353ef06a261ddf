#include "calls.hpp"

#include <atomic>
#include <hvtrace/trace.hpp>
#include <random>
#include <tuple>

#include "queues.hpp"

namespace hvtrace::opencl {
namespace {

// Flow ids are shared with all other sources, so these start at random. They stay below 2^53, for JSON.
uint64_t next_flow() {
  static std::atomic<uint64_t> flow = uint64_t{1} << 52 | uint64_t{std::random_device{}()} << 19;
  return ++flow;
}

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

  Command command{.lane = std::move(traced->lane), .flow = next_flow(), .in_order = traced->in_order};
  cl_event event = nullptr;
  const Result result = slice(command.flow, [&] {
    command.before = machine_now();
    const Result returned = call(queue, substitute(arguments, &event)...);
    command.after = machine_now();
    return returned;
  });
  if (event == nullptr) return result;
  if (asked_for != nullptr) {
    driver->clRetainEvent(event);
    *asked_for = event;
  }
  command.event.reset(event);
  // Only now are the arguments known to be valid.
  command.work = describe(all);
  traced->device->name(command, operation);
  traced->device->track(std::move(command));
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

}  // namespace

// Macros, because each call needs a call site of its own with a literal name.
#define HOOK_ENQUEUE(Name, ...)                                                              \
  layer.clEnqueue##Name = [](cl_command_queue queue, auto... arguments) {                    \
    const auto slice = [](uint64_t flow, auto call) {                                        \
      HVT_SCOPE("opencl", "clEnqueue" #Name, "flow", Flow{flow});                            \
      return call();                                                                         \
    };                                                                                       \
    return enqueue(driver->clEnqueue##Name, #Name, __VA_ARGS__, slice, queue, arguments...); \
  }

#define HOOK_SLICE(name)               \
  layer.name = [](auto... arguments) { \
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

  // These three of OpenCL 1.1 have no event that could be ours: clEnqueueMarker must fail without one.
  HOOK_SLICE(clEnqueueMarker);
  HOOK_SLICE(clEnqueueBarrier);
  HOOK_SLICE(clEnqueueWaitForEvents);

  HOOK_SLICE(clBuildProgram);
  HOOK_SLICE(clCompileProgram);
  HOOK_SLICE(clLinkProgram);
  HOOK_SLICE(clFlush);
  HOOK_SLICE(clFinish);
  HOOK_SLICE(clWaitForEvents);
}

}  // namespace hvtrace::opencl
