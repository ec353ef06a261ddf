#include "opencl/calls.hpp"

#include "opencl/enqueue.hpp"

namespace hvtrace::opencl {
namespace {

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
constexpr cl_event* kNoEvent = nullptr;
constexpr auto kBarrier = &with_marker<&cl_icd_dispatch::clEnqueueBarrier>;
constexpr auto kWait = &with_marker<&cl_icd_dispatch::clEnqueueWaitForEvents, cl_uint, const cl_event*>;

}  // namespace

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

  HOOK_ENQUEUE(AcquireGLObjects, kPlain);
  HOOK_ENQUEUE(ReleaseGLObjects, kPlain);

  HOOK_ENQUEUE(MarkerWithWaitList, kPlain);
  HOOK_ENQUEUE(BarrierWithWaitList, kPlain);

  layer.clEnqueueMarker = [](cl_command_queue queue, cl_event* event) {
    // With no event it must fail.
    return event == nullptr ? driver->clEnqueueMarker(queue, event)
                            : ENQUEUE(Marker, driver->clEnqueueMarker, kPlain, queue, event);
  };
  layer.clEnqueueBarrier = [](cl_command_queue queue) {
    return ENQUEUE(Barrier, kBarrier, kPlain, queue, kNoEvent);
  };
  layer.clEnqueueWaitForEvents = [](cl_command_queue queue, cl_uint count, const cl_event* events) {
    return ENQUEUE(WaitForEvents, kWait, kPlain, queue, kNoEvent, count, events);
  };

  HOOK_SLICE(clBuildProgram, false);
  HOOK_SLICE(clCompileProgram, false);
  HOOK_SLICE(clLinkProgram, false);
  HOOK_SLICE(clFlush, false);
  HOOK_SLICE(clFinish, true);
  HOOK_SLICE(clWaitForEvents, true);
}

}  // namespace hvtrace::opencl
