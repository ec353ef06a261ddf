// An OpenCL driver that computes nothing and has the faults of real ones, chosen by $FAULT.
//
// A kernel "runs" for as many microseconds as its global size. One named `bad` gets the faulty times, and one
// named `doomed` fails. Standard output gets the true times of kernels, and at exit what the driver has seen.
#include <CL/cl_ext.h>
#include <CL/cl_icd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <string>
#include <thread>

#include "base/machine_clock.hpp"

using hvtrace::continuous_now;
using hvtrace::kNever;
using hvtrace::Nanos;
using namespace std::chrono_literals;

namespace {

const cl_icd_dispatch* dispatch_table();

struct Object {
  const cl_icd_dispatch* dispatch = dispatch_table();
};

}  // namespace

struct _cl_platform_id : Object {};
struct _cl_device_id : Object {
  const char* name;
  Nanos clock_offset;
};
struct _cl_context : Object {};
struct _cl_program : Object {};
struct _cl_kernel : Object {
  std::string name;
};
struct _cl_command_queue : Object {
  cl_device_id device;
  cl_command_queue_properties properties;
  Nanos free_at{};
};
struct _cl_event : Object {
  cl_command_queue queue = nullptr;
  std::array<Nanos, 4> times{kNever, kNever, kNever, kNever};  // A user event's never come.
  std::string kernel{};
  Nanos last_end{};  // Of the command before it on its queue.
  cl_uint references = 1;
};

namespace {

// Never destroyed, like a real driver's state.
struct Driver {
  std::string fault = std::getenv("FAULT") != nullptr ? std::getenv("FAULT") : "";
  Nanos loaded = continuous_now();
  _cl_platform_id platform;
  std::array<_cl_device_id, 2> devices{{{{}, "faulty 0", 1000s}, {{}, "faulty 1", 7000s}}};
  std::recursive_mutex lock;
  bool called = false;
  size_t live_events = 0;
  size_t peak_events = 0;
  size_t callbacks = 0;
  size_t blocked_programs = 0;
};

std::atomic<bool> torn_down = false;
thread_local bool launches_kernels = false;

Driver& driver() {
  static auto* const state = new Driver;
  if (torn_down) std::abort();
  return *state;
}

uint64_t device_time(cl_device_id device, Nanos time) {
  const std::string& fault = driver().fault;
  const Nanos since_load = time - driver().loaded;
  const auto before_wrap = static_cast<uint64_t>((since_load - 150ms).count());
  if (fault == "wrap-32") return before_wrap % (uint64_t{1} << 32);
  if (fault == "wrap-36") return before_wrap % (uint64_t{1} << 36);
  const Nanos drift = fault == "drift" ? since_load * 50 / 1'000'000 : 0ns;
  return static_cast<uint64_t>(
      (since_load + drift + (fault == "epoch" ? 1'800'000'000s : device->clock_offset)).count());
}

cl_int give_bytes(const void* bytes, size_t count, size_t size, void* value, size_t* size_out) {
  if (value != nullptr && size < count) return CL_INVALID_VALUE;
  if (value != nullptr) std::memcpy(value, bytes, count);
  if (size_out != nullptr) *size_out = count;
  return CL_SUCCESS;
}

template <class Value>
cl_int give(Value answer, size_t size, void* value, size_t* size_out) {
  if constexpr (std::is_same_v<Value, const char*>) {
    return give_bytes(answer, std::strlen(answer) + 1, size, value, size_out);
  } else {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a handle is a pointer.
    return give_bytes(&answer, sizeof(Value), size, value, size_out);
  }
}

template <class Made>
Made* succeed(Made* made, cl_int* error) {
  if (error != nullptr) *error = CL_SUCCESS;
  return made;
}

cl_event new_event() {
  driver().peak_events = std::max(driver().peak_events, ++driver().live_events);
  return new _cl_event;
}

cl_int submit(cl_command_queue queue, const std::string& kernel, Nanos length, bool blocked, cl_event* out) {
  const std::lock_guard lock(driver().lock);
  launches_kernels |= !kernel.empty();
  const bool first = !kernel.empty() && !std::exchange(driver().called, true);
  if (first && driver().fault == "torn-down-at-exit") {
    std::atexit([] { torn_down = true; });
  }
  const bool slow = first && driver().fault == "slow-first-call";
  if (slow) std::this_thread::sleep_for(300ms);
  const Nanos queued = continuous_now();
  if (slow) std::this_thread::sleep_for(300ms);
  const Nanos submitted = continuous_now();
  const Nanos last_end = queue->free_at;
  const Nanos start =
      blocked ? kNever : std::max(submitted + (driver().fault == "intel" ? 100us : 20ns), last_end);
  const Nanos end = std::min(kNever, start + length);
  if ((queue->properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) == 0) queue->free_at = end;
  if (length > 0ns)
    std::printf("truth %s %jd %jd\n", kernel.c_str(), intmax_t{start.count()}, intmax_t{end.count()});
  if (out == nullptr) return CL_SUCCESS;
  *out = new_event();
  (*out)->queue = queue;
  (*out)->times = {queued, submitted, start, end};
  (*out)->kernel = kernel;
  (*out)->last_end = last_end;
  return CL_SUCCESS;
}

cl_int status_of(cl_event event) {
  const Nanos now = continuous_now();
  if (now >= event->times[3]) return event->kernel == "doomed" ? CL_OUT_OF_RESOURCES : CL_COMPLETE;
  return now >= event->times[2] ? CL_RUNNING : CL_SUBMITTED;
}

void sleep_until(Nanos time) {
  while (continuous_now() < time) std::this_thread::sleep_for(time - continuous_now());
}

// Like rusticl, which waits for a running command while it holds the lock of its event.
void block_query(cl_event event) {
  if ((driver().fault != "rusticl" && driver().fault != "blocking-query") || status_of(event) != CL_RUNNING)
    return;
  sleep_until(event->times[3]);
  const std::lock_guard lock(driver().lock);
  driver().blocked_programs += launches_kernels ? 1 : 0;
}

cl_int get_profile(cl_event event, cl_profiling_info what, size_t size, void* value, size_t* size_out) {
  block_query(event);
  const std::lock_guard lock(driver().lock);
  if (status_of(event) != CL_COMPLETE || (event->queue->properties & CL_QUEUE_PROFILING_ENABLE) == 0) {
    return CL_PROFILING_INFO_NOT_AVAILABLE;
  }
  const cl_uint stage = what - CL_PROFILING_COMMAND_QUEUED;
  std::array times = event->times;
  const std::string fault = event->kernel == "bad" || driver().fault == "no-clock" ? driver().fault : "";
  if (fault == "unwritten") return CL_SUCCESS;
  if (fault == "constants" || fault == "no-clock") return give(cl_ulong{stage}, size, value, size_out);
  if (fault == "end-before-start") times[3] = times[2] - 1us;
  if (fault == "start-before-submit") times[1] = times[2] + 337us;
  if (fault == "start-long-before-submit") times[2] = times[1] - 2ms;
  if (driver().fault == "intel") times[0] += 5us + (times[0] - driver().loaded) % 100ms * 45 / 100'000;
  if (driver().fault == "marker-has-last-end" && event->kernel.empty() && event->last_end != 0ns)
    times[2] = times[3] = event->last_end;
  if (fault == "end-in-the-future") times[3] += 1h;
  return give(device_time(event->queue->device, times.at(stage)), size, value, size_out);
}

// Slow; and the callback runs under the driver's lock, inline if it can, else on a thread and late.
cl_int set_callback(cl_event event, cl_int /*status*/, void (*callback)(cl_event, cl_int, void*),
                    void* data) {
  std::this_thread::sleep_for(5ms);
  const auto call = [=] {
    const std::lock_guard lock(driver().lock);
    ++driver().callbacks;
    callback(event, status_of(event), data);
  };
  if (status_of(event) <= CL_COMPLETE) {
    call();
  } else {
    std::thread([=] {
      sleep_until(event->times[3] + 10ms);
      call();
    }).detach();
  }
  return CL_SUCCESS;
}

cl_int get_platform_info(cl_platform_id, cl_platform_info what, size_t size, void* value, size_t* size_out) {
  const char* text = what == CL_PLATFORM_EXTENSIONS ? "cl_khr_icd"
                     : what == CL_PLATFORM_VERSION  ? "OpenCL 3.0"
                     : driver().fault == "rusticl"  ? "rusticl"
                                                    : "faulty";
  return give(text, size, value, size_out);
}

cl_int copy_shared_memory(cl_command_queue queue, cl_bool, void* to, const void* from, size_t bytes, cl_uint,
                          const cl_event*, cl_event* out) {
  std::memcpy(to, from, bytes);
  return submit(queue, "MemcpyINTEL", 1ms, false, out);
}

void add_objects(cl_icd_dispatch& table) {
  table.clGetPlatformInfo = get_platform_info;
  table.clGetDeviceIDs = [](cl_platform_id, cl_device_type, cl_uint room, cl_device_id* ids, cl_uint* count) {
    for (cl_uint i = 0; i < room && i < 2; ++i) ids[i] = &driver().devices[i];
    if (count != nullptr) *count = 2;
    return CL_SUCCESS;
  };
  table.clGetDeviceInfo = [](cl_device_id device, cl_device_info what, auto... answer) {
    if (what == CL_DEVICE_PLATFORM) return give(&driver().platform, answer...);
    if (what == CL_DEVICE_TYPE) return give(cl_device_type{CL_DEVICE_TYPE_GPU}, answer...);
    if (what == CL_DEVICE_VENDOR_ID)
      return give(cl_uint{driver().fault == "intel" ? 0x8086U : 1U}, answer...);
    return what == CL_DEVICE_NAME ? give(driver().fault == "twins" ? "twin" : device->name, answer...)
                                  : CL_INVALID_VALUE;
  };
  table.clGetExtensionFunctionAddressForPlatform = [](cl_platform_id, const char* name) {
    return std::strcmp(name, "clEnqueueMemcpyINTEL") == 0 ? reinterpret_cast<void*>(copy_shared_memory)
                                                          : nullptr;
  };
  table.clGetDeviceAndHostTimer = [](cl_device_id device, cl_ulong* on_device, cl_ulong* on_host) {
    *on_device = device_time(device, continuous_now() + 1s);
    *on_host = static_cast<cl_ulong>(continuous_now().count());
    return driver().fault == "lying-timer-pair" ? CL_SUCCESS : CL_INVALID_OPERATION;
  };
  table.clCreateContext = [](auto, auto, auto, auto, auto, cl_int* error) {
    return succeed(new _cl_context, error);
  };
  table.clCreateProgramWithSource = [](auto, auto, auto, auto, cl_int* error) {
    return succeed(new _cl_program, error);
  };
  table.clBuildProgram = [](auto...) { return CL_SUCCESS; };
  table.clCreateKernel = [](cl_program, const char* name, cl_int* error) {
    return succeed(new _cl_kernel{{}, name}, error);
  };
  table.clGetKernelInfo = [](cl_kernel kernel, cl_kernel_info, auto... answer) {
    return give(kernel->name.c_str(), answer...);
  };
  table.clCreateCommandQueue = [](cl_context, cl_device_id device, cl_command_queue_properties bits,
                                  cl_int* error) {
    return succeed(new _cl_command_queue{{}, device, bits}, error);
  };
  table.clReleaseCommandQueue = table.clFlush = [](cl_command_queue) { return CL_SUCCESS; };
}

void add_commands(cl_icd_dispatch& table) {
  table.clEnqueueNDRangeKernel = [](cl_command_queue queue, cl_kernel kernel, cl_uint, const size_t*,
                                    const size_t* global, const size_t*, cl_uint waits, const cl_event*,
                                    cl_event* out) {
    return submit(queue, kernel->name, std::chrono::microseconds{global[0]}, waits > 0, out);
  };
  table.clEnqueueMarker = [](cl_command_queue queue, cl_event* out) {
    return submit(queue, "", 0ns, false, out);
  };
  table.clEnqueueWaitForEvents = [](auto...) { return CL_SUCCESS; };
  table.clFinish = [](cl_command_queue queue) {
    sleep_until(queue->free_at);
    return CL_SUCCESS;
  };
  table.clCreateUserEvent = [](cl_context, cl_int* error) {
    const std::lock_guard lock(driver().lock);
    return succeed(new_event(), error);
  };
  table.clRetainEvent = [](cl_event event) {
    const std::lock_guard lock(driver().lock);
    ++event->references;
    return CL_SUCCESS;
  };
  table.clReleaseEvent = [](cl_event event) {
    const std::lock_guard lock(driver().lock);
    if (--event->references > 0) return CL_SUCCESS;
    --driver().live_events;
    delete event;
    return CL_SUCCESS;
  };
  table.clGetEventInfo = [](cl_event event, cl_event_info what, auto... answer) {
    block_query(event);
    const std::lock_guard lock(driver().lock);
    if (what == CL_EVENT_COMMAND_QUEUE) return give(event->queue, answer...);
    return what == CL_EVENT_REFERENCE_COUNT ? give(event->references, answer...)
                                            : give(status_of(event), answer...);
  };
  table.clGetEventProfilingInfo = get_profile;
  table.clSetEventCallback = set_callback;
}

const cl_icd_dispatch* dispatch_table() {
  static const cl_icd_dispatch table = [] {
    cl_icd_dispatch made{};
    add_objects(made);
    add_commands(made);
    std::atexit([] {
      if (torn_down) return;
      std::printf("live_events %zu\npeak_events %zu\ncallbacks %zu\nblocked_programs %zu\n",
                  driver().live_events, driver().peak_events, driver().callbacks, driver().blocked_programs);
    });
    return made;
  }();
  return &table;
}

cl_int get_platforms(cl_uint room, cl_platform_id* platforms, cl_uint* count) {
  if (room > 0) platforms[0] = &driver().platform;
  if (count != nullptr) *count = 1;
  return CL_SUCCESS;
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] void* clGetExtensionFunctionAddress(const char* name) {
  if (std::strcmp(name, "clGetPlatformInfo") == 0) return reinterpret_cast<void*>(get_platform_info);
  return std::strcmp(name, "clIcdGetPlatformIDsKHR") == 0 ? reinterpret_cast<void*>(get_platforms) : nullptr;
}
