// What lies below this layer: the next layer, or the driver.
#pragma once

#include <CL/cl_layer.h>

#include <memory>
#include <string>

namespace hvtrace::opencl {

// Set once, when the loader initializes the layer.
inline const cl_icd_dispatch* driver = nullptr;

struct EventRelease {
  void operator()(cl_event event) const { driver->clReleaseEvent(event); }
};
struct QueueRelease {
  void operator()(cl_command_queue queue) const { driver->clReleaseCommandQueue(queue); }
};
using OwnedEvent = std::unique_ptr<_cl_event, EventRelease>;
using OwnedQueue = std::unique_ptr<_cl_command_queue, QueueRelease>;

// The answer of a clGet*Info function, or an empty one.
template <class Value, class Query, class Object>
Value info(Query query, Object object, cl_uint what) {
  Value value{};
  if constexpr (std::is_same_v<Value, std::string>) {
    size_t size = 0;
    if (query(object, what, 0, nullptr, &size) != CL_SUCCESS || size == 0) return value;
    value.resize(size - 1);
    if (query(object, what, size, value.data(), nullptr) != CL_SUCCESS) value.clear();
  } else {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a handle is a pointer.
    query(object, what, sizeof(Value), &value, nullptr);
  }
  return value;
}

inline cl_platform_id platform_of(cl_device_id device) {
  return info<cl_platform_id>(driver->clGetDeviceInfo, device, CL_DEVICE_PLATFORM);
}

}  // namespace hvtrace::opencl
