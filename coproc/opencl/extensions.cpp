#include "opencl/extensions.hpp"

#include <CL/cl_ext.h>

#include <unordered_map>

#include "opencl/enqueue.hpp"

namespace hvtrace::opencl {
namespace {

// The drivers' functions of one name. Any thread.
class DriverFunctions {
 public:
  // The platform is null if the program did not name it.
  void add(cl_platform_id platform, void* function) {
    const std::lock_guard lock(mutex_);
    by_platform_[platform] = function;
    several_ |= latest_ != nullptr && latest_ != function;
    latest_ = function;
  }

  // `device` is called only if there is a choice.
  template <class Function, class Device>
  Function of(Device device) {
    std::unique_lock lock(mutex_);
    if (!several_) return reinterpret_cast<Function>(latest_);
    lock.unlock();
    cl_platform_id platform = platform_of(device());
    lock.lock();
    auto found = by_platform_.find(platform);
    if (found == by_platform_.end()) found = by_platform_.find(nullptr);
    return reinterpret_cast<Function>(found != by_platform_.end() ? found->second : latest_);
  }
  template <class Function>
  Function of_queue(cl_command_queue queue) {
    return of<Function>(
        [queue] { return info<cl_device_id>(driver->clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE); });
  }

 private:
  std::mutex mutex_;
  std::map<cl_platform_id, void*> by_platform_;
  void* latest_ = nullptr;
  bool several_ = false;
};

struct Extension {
  void* own;
  DriverFunctions* drivers;
};

// A command buffer is enqueued on the queues that it was made for, unless the call names others. An entry is
// replaced when the driver gives the address out again.
struct CommandBuffers {
  std::mutex mutex;
  std::unordered_map<cl_command_buffer_khr, cl_command_queue> first_queues;
};

CommandBuffers& command_buffers() {
  static auto* const all = new CommandBuffers;
  return *all;
}

// `Call` is a lambda with no state, which takes the drivers' functions and then the arguments of `Function`.
template <class Function, class Call>
Extension extension(Call /*call*/) {
  static auto* const drivers = new DriverFunctions;
  const Function own = [](auto... arguments) { return Call{}(*drivers, arguments...); };
  return {reinterpret_cast<void*>(own), drivers};
}

// The headers name a function's type in two ways, by their age.
#define TYPE_OF(function) decltype(&::function)

#define ENQUEUE_EXTENSION(Name, ...)                                                                 \
  {                                                                                                  \
    "clEnqueue" #Name, extension<TYPE_OF(clEnqueue##Name)>(                                          \
                           [](DriverFunctions& drivers, cl_command_queue queue, auto... arguments) { \
                             return ENQUEUE(Name, drivers.of_queue<TYPE_OF(clEnqueue##Name)>(queue), \
                                            (__VA_ARGS__), queue, arguments...);                     \
                           })                                                                        \
  }

constexpr auto kCreateQueue = [](DriverFunctions& drivers, cl_context context, cl_device_id device,
                                 const cl_queue_properties* properties, cl_int* error) {
  return create_queue_with_properties(drivers.of<CreateQueue>([device] { return device; }), context, device,
                                      properties, error);
};

constexpr auto kCreateCommandBuffer = [](DriverFunctions& drivers, cl_uint count,
                                         const cl_command_queue* queues, auto... arguments) {
  cl_command_queue first = count > 0 && queues != nullptr ? queues[0] : nullptr;
  cl_command_buffer_khr made =
      drivers.of_queue<TYPE_OF(clCreateCommandBufferKHR)>(first)(count, queues, arguments...);
  const std::lock_guard lock(command_buffers().mutex);
  if (made != nullptr) command_buffers().first_queues[made] = first;
  return made;
};

constexpr auto kEnqueueCommandBuffer = [](DriverFunctions& drivers, cl_uint count, cl_command_queue* queues,
                                          cl_command_buffer_khr buffer, auto... events) {
  cl_command_queue queue = count > 0 && queues != nullptr ? queues[0] : nullptr;
  if (queue == nullptr) {
    const std::lock_guard lock(command_buffers().mutex);
    const auto found = command_buffers().first_queues.find(buffer);
    if (found != command_buffers().first_queues.end()) queue = found->second;
  }
  const auto call = [=, below = drivers.of_queue<TYPE_OF(clEnqueueCommandBufferKHR)>(queue)](
                        cl_command_queue, auto... rest) { return below(count, queues, buffer, rest...); };
  return ENQUEUE(CommandBufferKHR, call, kPlain, queue, events...);
};

void* own_function(cl_platform_id platform, const char* name, void* drivers_function) {
  static const auto* const extensions = new std::map<std::string_view, Extension>{
      ENQUEUE_EXTENSION(MemcpyINTEL, kBytes<3>),
      ENQUEUE_EXTENSION(MemFillINTEL, kBytes<3>),
      ENQUEUE_EXTENSION(MemsetINTEL, kBytes<2>),
      ENQUEUE_EXTENSION(MigrateMemINTEL, kBytes<1>),
      ENQUEUE_EXTENSION(MemAdviseINTEL, kBytes<1>),
      ENQUEUE_EXTENSION(WaitSemaphoresKHR, kPlain),
      ENQUEUE_EXTENSION(SignalSemaphoresKHR, kPlain),
      ENQUEUE_EXTENSION(AcquireExternalMemObjectsKHR, kPlain),
      ENQUEUE_EXTENSION(ReleaseExternalMemObjectsKHR, kPlain),
      {"clCreateCommandQueueWithPropertiesKHR", extension<CreateQueue>(kCreateQueue)},
      {"clCreateCommandBufferKHR", extension<TYPE_OF(clCreateCommandBufferKHR)>(kCreateCommandBuffer)},
      {"clEnqueueCommandBufferKHR", extension<TYPE_OF(clEnqueueCommandBufferKHR)>(kEnqueueCommandBuffer)},
  };
  const auto found = drivers_function != nullptr ? extensions->find(name) : extensions->end();
  if (found == extensions->end()) return drivers_function;
  found->second.drivers->add(platform, drivers_function);
  return found->second.own;
}

}  // namespace

void hook_extensions(cl_icd_dispatch& layer) {
  layer.clGetExtensionFunctionAddress = [](const char* name) {
    return own_function(nullptr, name, driver->clGetExtensionFunctionAddress(name));
  };
  layer.clGetExtensionFunctionAddressForPlatform = [](cl_platform_id platform, const char* name) {
    return own_function(platform, name, driver->clGetExtensionFunctionAddressForPlatform(platform, name));
  };
}

}  // namespace hvtrace::opencl
