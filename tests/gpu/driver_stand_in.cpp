// The driver's and the runtime's half of the stand-in. It has two equal devices. A kernel runs for as many
// microseconds as its grid is wide. With $CUDA_TRUTH, standard output gets each kernel's true times.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <array>
#include <cstring>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "gpu/cuda_stand_in.hpp"

using namespace hvtrace;
using namespace hvtrace::stand_in;

struct CUfunc_st {
  std::string name;
};
struct CUgraph_st {
  std::vector<Work> nodes;
};

namespace {

struct Driver {
  std::mutex mutex;
  std::array<CUctx_st, 2> contexts{{{0, 1}, {1, 2}}};
  std::deque<CUstream_st> streams{{contexts.data(), 7}, {&contexts[1], 8}};
  CUgraph capturing = nullptr;
};

Driver& driver() {
  static auto* const state = new Driver;
  return *state;
}

Nanos enqueue(Work work, CUstream given, uint32_t call) {
  CUstream stream = stream_or_default(current_context(), given);
  std::unique_lock lock(driver().mutex);
  if (driver().capturing != nullptr) return driver().capturing->nodes.emplace_back(work).end;
  const bool is_kernel = work.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  work.start = std::max(continuous_now() + 3us, stream->free_at + 1us);
  stream->free_at = work.end = work.start + (is_kernel ? std::chrono::microseconds{work.size} : 5us);
  work.stream = *stream;
  work.call = call;
  if (is_kernel && std::getenv("CUDA_TRUTH") != nullptr)
    std::printf("truth %s %ld %ld\n", work.name.c_str(), work.start.count(), work.end.count());
  lock.unlock();
  record(work);
  return work.end;
}

// The real one spins too.
void wait_until(Nanos time) {
  while (continuous_now() < time) {
    if (time - continuous_now() > 1s) std::this_thread::sleep_for(100ms);
  }
}

CUresult driver_call(CUpti_CallbackId id, const void* arguments, const std::function<void(uint32_t)>& body) {
  return static_cast<CUresult>(call(CUPTI_CB_DOMAIN_DRIVER_API, id, arguments, [&](uint32_t number) {
    body(number);
    return 0;
  }));
}

CUresult copy(CUpti_CallbackId id, CUpti_ActivityKind kind, uint8_t copy_kind, size_t bytes,
              CUstream stream) {
  return driver_call(id, nullptr, [&](uint32_t number) {
    const Nanos end = enqueue({kind, "", bytes, copy_kind}, stream, number);
    if (id == CUPTI_DRIVER_TRACE_CBID_cuMemcpyDtoH_v2) wait_until(end);
  });
}

}  // namespace

CUcontext& stand_in::current_context() {
  thread_local CUcontext context = nullptr;
  return context;
}

CUstream stand_in::stream_or_default(CUcontext context, CUstream stream) {
  const std::lock_guard lock(driver().mutex);
  return stream != nullptr ? stream : &driver().streams[context->device];
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
EXPORTED CUresult cuInit(unsigned /*flags*/) {
  const char* path = std::getenv("CUDA_INJECTION64_PATH");
  if (path == nullptr) return CUDA_SUCCESS;
  void* injected = ::dlopen(path, RTLD_NOW);
  if (injected == nullptr || reinterpret_cast<int (*)()>(::dlsym(injected, "InitializeInjection"))() != 1)
    misuse("the injection failed");
  return CUDA_SUCCESS;
}

EXPORTED CUresult cuDeviceGetCount(int* count) {
  *count = 2;
  return CUDA_SUCCESS;
}

EXPORTED CUresult cuDeviceGetName(char* name, int size, CUdevice /*device*/) {
  return driver_call(CUPTI_DRIVER_TRACE_CBID_cuDeviceGetName, nullptr,
                     [&](uint32_t) { std::strncpy(name, "Stand-in", static_cast<size_t>(size)); });
}

EXPORTED CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  std::memset(uuid, 0xa0 + device, sizeof *uuid);
  return CUDA_SUCCESS;
}

EXPORTED CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = &driver().contexts.at(static_cast<size_t>(device));
  return CUDA_SUCCESS;
}

EXPORTED CUresult cuCtxSetCurrent(CUcontext context) {
  current_context() = context;
  return CUDA_SUCCESS;
}

EXPORTED CUresult cuModuleLoadData(CUmodule* /*module*/, const void* /*image*/) { return CUDA_SUCCESS; }

EXPORTED CUresult cuModuleGetFunction(CUfunction* function, CUmodule /*module*/, const char* name) {
  *function = new CUfunc_st{name};
  return CUDA_SUCCESS;
}

EXPORTED CUresult cuMemAlloc(CUdeviceptr* address, size_t /*bytes*/) {
  return driver_call(CUPTI_DRIVER_TRACE_CBID_cuMemAlloc_v2, nullptr, [&](uint32_t) { *address = 4096; });
}

EXPORTED CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  const std::lock_guard lock(driver().mutex);
  const auto id = static_cast<uint32_t>(driver().streams.size() + 11);
  *stream = &driver().streams.emplace_back(CUstream_st{current_context(), id});
  return CUDA_SUCCESS;
}

// A grid of 0 is an error.
EXPORTED CUresult cuLaunchKernel(CUfunction kernel, unsigned grid, unsigned, unsigned, unsigned, unsigned,
                                 unsigned, unsigned, CUstream stream, void**, void**) {
  return static_cast<CUresult>(
      call(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, nullptr, [&](uint32_t number) {
        if (grid > 0) enqueue({CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, kernel->name, grid}, stream, number);
        return grid > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
      }));
}

EXPORTED CUresult cuMemcpyHtoDAsync(CUdeviceptr, const void*, size_t bytes, CUstream stream) {
  return copy(CUPTI_DRIVER_TRACE_CBID_cuMemcpyHtoDAsync_v2, CUPTI_ACTIVITY_KIND_MEMCPY,
              CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, bytes, stream);
}

EXPORTED CUresult cuMemcpyDtoHAsync(void*, CUdeviceptr, size_t bytes, CUstream stream) {
  return copy(CUPTI_DRIVER_TRACE_CBID_cuMemcpyDtoHAsync_v2, CUPTI_ACTIVITY_KIND_MEMCPY,
              CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, bytes, stream);
}

EXPORTED CUresult cuMemcpyDtoH(void*, CUdeviceptr, size_t bytes) {
  return copy(CUPTI_DRIVER_TRACE_CBID_cuMemcpyDtoH_v2, CUPTI_ACTIVITY_KIND_MEMCPY,
              CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, bytes, nullptr);
}

EXPORTED CUresult cuMemcpyPeerAsync(CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, size_t bytes,
                                    CUstream stream) {
  return copy(CUPTI_DRIVER_TRACE_CBID_cuMemcpyPeerAsync, CUPTI_ACTIVITY_KIND_MEMCPY2, 0, bytes, stream);
}

// No bytes are no work.
EXPORTED CUresult cuMemsetD8Async(CUdeviceptr, unsigned char, size_t bytes, CUstream stream) {
  return driver_call(CUPTI_DRIVER_TRACE_CBID_cuMemsetD8Async, nullptr, [&](uint32_t number) {
    if (bytes > 0) enqueue({CUPTI_ACTIVITY_KIND_MEMSET, "", bytes}, stream, number);
  });
}

EXPORTED CUresult cuStreamSynchronize(CUstream stream) {
  const cuStreamSynchronize_params arguments{stream};
  return driver_call(CUPTI_DRIVER_TRACE_CBID_cuStreamSynchronize, &arguments,
                     [&](uint32_t) { wait_until(stream_or_default(current_context(), stream)->free_at); });
}

EXPORTED CUresult cuCtxSynchronize() {
  return driver_call(CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize, nullptr, [](uint32_t) {
    Nanos last{};
    std::unique_lock lock(driver().mutex);
    for (const CUstream_st& stream : driver().streams)
      last = std::max(last, stream.context == current_context() ? stream.free_at : 0ns);
    lock.unlock();
    wait_until(last);
    end_stuck_fault();
  });
}

EXPORTED CUresult cuStreamBeginCapture(CUstream /*stream*/, CUstreamCaptureMode /*mode*/) {
  return driver_call(CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCapture_v2, nullptr,
                     [](uint32_t) { driver().capturing = new CUgraph_st; });
}

EXPORTED CUresult cuStreamEndCapture(CUstream /*stream*/, CUgraph* graph) {
  return driver_call(CUPTI_DRIVER_TRACE_CBID_cuStreamEndCapture, nullptr, [&](uint32_t) {
    *graph = driver().capturing;
    driver().capturing = nullptr;
  });
}

// A graph is its own executable.
EXPORTED CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  return driver_call(CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch, nullptr, [&](uint32_t number) {
    for (Work node : reinterpret_cast<CUgraph>(graph)->nodes) {
      node.graph = 5;
      enqueue(node, stream, number);
    }
  });
}

// As with the real runtime, a thread's first call begins with no context.
EXPORTED cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 /*block*/, void** /*arguments*/,
                                      size_t /*shared*/, cudaStream_t stream) {
  return static_cast<cudaError_t>(call(
      CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000, nullptr, [&](uint32_t) {
        if (current_context() == nullptr) current_context() = driver().contexts.data();
        return cuLaunchKernel(static_cast<CUfunction>(const_cast<void*>(kernel)), grid.x, 1, 1, 1, 1, 1, 0,
                              stream, nullptr, nullptr);
      }));
}

EXPORTED cudaError_t cudaDeviceSynchronize() {
  return static_cast<cudaError_t>(call(CUPTI_CB_DOMAIN_RUNTIME_API,
                                       CUPTI_RUNTIME_TRACE_CBID_cudaDeviceSynchronize_v3020, nullptr,
                                       [](uint32_t) { return cuCtxSynchronize(); }));
}

EXPORTED cudaError_t cudaGetDevice(int* device) {
  return static_cast<cudaError_t>(call(CUPTI_CB_DOMAIN_RUNTIME_API,
                                       CUPTI_RUNTIME_TRACE_CBID_cudaGetDevice_v3020, nullptr,
                                       [&](uint32_t) { return *device = 0; }));
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
