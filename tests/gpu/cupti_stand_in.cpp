// CUPTI's half of the stand-in.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "gpu/cuda_stand_in.hpp"

namespace hvtrace::stand_in {
namespace {

// The newest records of these headers, which is what their CUPTI delivers.
#if CUDA_VERSION >= 13020
using Kernel = CUpti_ActivityKernel11;
#elif CUDA_VERSION >= 13000
using Kernel = CUpti_ActivityKernel10;
#elif CUPTI_API_VERSION > 18  // That of CUDA 11.8.
using Kernel = CUpti_ActivityKernel9;
#else
using Kernel = CUpti_ActivityKernel8;
#endif
#if CUDA_VERSION >= 12080
using Copy = CUpti_ActivityMemcpy6;
#else
using Copy = CUpti_ActivityMemcpy5;
#endif

struct Buffer {
  uint8_t* bytes = nullptr;
  size_t size = 0;
  size_t used = 0;
  std::vector<Work> work{};
};

struct Cupti {
  pid_t process = ::getpid();
  std::atomic<uint32_t> calls = 0;
  CUpti_CallbackFunc subscriber = nullptr;
  std::set<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>> callbacks;
  CUpti_TimestampCallbackFunc clock = nullptr;
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  std::set<CUpti_ActivityKind> kinds;

  std::mutex mutex;
  std::list<Buffer> buffers;
  std::set<std::string> names;
  size_t records = 0;
  size_t dropped = 0;
  bool has_flushed = false;
  std::atomic<bool> stuck = has_fault("stuck");
};

Cupti& cupti() {
  static auto* const state = new Cupti;
  return *state;
}

thread_local bool in_buffer_callback = false;
thread_local uint32_t outer_call = 0;

size_t size_of(CUpti_ActivityKind kind) {
  return kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL ? sizeof(Kernel)
         : kind == CUPTI_ACTIVITY_KIND_MEMCPY          ? sizeof(Copy)
         : kind == CUPTI_ACTIVITY_KIND_MEMCPY2         ? sizeof(CUpti_ActivityMemcpyPtoP4)
                                                       : sizeof(CUpti_ActivityMemset4);
}

// On the wall clock, unless it has been given another.
uint64_t reported(Nanos time) {
  const Nanos wall = std::chrono::system_clock::now().time_since_epoch();
  const Nanos now = cupti().clock != nullptr ? Nanos{cupti().clock()} : wall;
  // Both clocks have one rate, so the time between the two readings is all that rounding takes away.
  const Nanos offset = std::chrono::round<std::chrono::seconds>(now - continuous_now());
  return static_cast<uint64_t>((time + offset +
                                (has_fault("early")  ? -300us
                                 : has_fault("late") ? 300us
                                                     : 0us))
                                   .count());
}

template <class Record>
Record& fill(uint8_t* place, const Work& work) {
  Record& record = *new (place) Record{};
  record.kind = work.kind;
  const bool collected = work.name != "uncollected";
  record.start = collected && work.start <= continuous_now() ? reported(work.start) : 0;
  record.end = collected && work.end <= continuous_now() ? reported(work.end) : 0;
  record.deviceId = work.stream.context->device;
  record.contextId = work.stream.context->id;
  record.streamId = work.stream.id;
  record.correlationId = work.call;
  record.graphId = work.graph;
  if constexpr (!std::is_same_v<Record, Kernel>) record.bytes = work.size;
  return record;
}

void deliver(const Buffer& buffer) {
  uint8_t* place = buffer.bytes;
  for (const Work& work : buffer.work) {
    if (work.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      auto& kernel = fill<Kernel>(place, work);
      kernel.name = cupti().names.insert(work.name).first->c_str();
      kernel.gridX = static_cast<int32_t>(work.size);
      kernel.gridY = kernel.gridZ = kernel.blockY = kernel.blockZ = 1;
      kernel.blockX = 64;
      kernel.staticSharedMemory = 100;
      kernel.dynamicSharedMemory = 28;
      kernel.registersPerThread = 32;
    } else if (work.kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
      fill<Copy>(place, work).copyKind = work.copy_kind;
    } else if (work.kind == CUPTI_ACTIVITY_KIND_MEMCPY2) {
      fill<CUpti_ActivityMemcpyPtoP4>(place, work).copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP;
    } else {
      fill<CUpti_ActivityMemset4>(place, work);
    }
    place += size_of(work.kind);
  }
  in_buffer_callback = true;
  cupti().complete(nullptr, 0, buffer.bytes, buffer.size, buffer.used);
  in_buffer_callback = false;
}

bool has_ended(const Buffer& buffer) {
  return !cupti().stuck && std::ranges::all_of(buffer.work, [now = continuous_now()](const Work& work) {
    return work.end <= now;
  });
}

std::unique_lock<std::mutex> lock_cupti() {
  if (in_buffer_callback) misuse("CUPTI was called from a buffer's callback, which deadlocks");
  return std::unique_lock(cupti().mutex);
}

#define NAMED(Domain, name) \
  { {CUPTI_CB_DOMAIN_##Domain##_API, CUPTI_##Domain##_TRACE_CBID_##name}, #name }
const std::map<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>, const char*> kCallNames{
    NAMED(DRIVER, cuLaunchKernel),
    NAMED(DRIVER, cuMemcpyHtoDAsync_v2),
    NAMED(DRIVER, cuMemcpyDtoHAsync_v2),
    NAMED(DRIVER, cuMemcpyDtoH_v2),
    NAMED(DRIVER, cuMemcpyPeerAsync),
    NAMED(DRIVER, cuMemsetD8Async),
    NAMED(DRIVER, cuStreamSynchronize),
    NAMED(DRIVER, cuCtxSynchronize),
    NAMED(DRIVER, cuStreamBeginCapture_v2),
    NAMED(DRIVER, cuStreamEndCapture),
    NAMED(DRIVER, cuGraphLaunch),
    NAMED(DRIVER, cuMemAlloc_v2),
    NAMED(DRIVER, cuDeviceGetName),
    NAMED(RUNTIME, cudaLaunchKernel_v7000),
    NAMED(RUNTIME, cudaDeviceSynchronize_v3020),
    NAMED(RUNTIME, cudaGetDevice_v3020)};

}  // namespace

bool has_fault(const char* fault) {
  const char* faults = std::getenv("CUDA_FAULT");
  return faults != nullptr && std::strstr(faults, fault) != nullptr;
}

void end_stuck_fault() { cupti().stuck = false; }

void misuse(const char* what) {
  std::fprintf(stderr, "misuse: %s\n", what);
  std::_Exit(3);
}

int call(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* arguments,
         const std::function<int(uint32_t)>& body) {
  const uint32_t outer = outer_call;
  outer_call = outer != 0 && !has_fault("two-ids") ? outer : ++cupti().calls;
  int result = 0;
  uint64_t subscribers_own = 0x5a5a5a5a;
  CUpti_CallbackData data{CUPTI_API_ENTER, kCallNames.at({domain, id}), arguments, nullptr,
                          nullptr,         current_context(),           0,         &subscribers_own,
                          outer_call};
  const bool told = cupti().callbacks.contains({domain, id});
  if (told) cupti().subscriber(nullptr, domain, id, &data);
  result = body(outer_call);
  data.callbackSite = CUPTI_API_EXIT;
  data.functionReturnValue = &result;
  data.context = current_context();
  if (told) cupti().subscriber(nullptr, domain, id, &data);
  outer_call = outer;
  return result;
}

// By itself it delivers only buffers that are full.
void record(const Work& work) {
  Cupti& state = cupti();
  if (!state.kinds.contains(work.kind)) return;
  const auto lock = lock_cupti();
  if (has_fault("drops") && ++state.records % 10 == 0) return void(++state.dropped);
  if (state.buffers.empty() || state.buffers.back().used + size_of(work.kind) > state.buffers.back().size) {
    for (; !state.buffers.empty() && has_ended(state.buffers.front()); state.buffers.pop_front())
      deliver(state.buffers.front());
    Buffer buffer;
    size_t most_records = 0;
    in_buffer_callback = true;
    state.request(&buffer.bytes, &buffer.size, &most_records);
    in_buffer_callback = false;
    if (buffer.bytes == nullptr) return void(++state.dropped);
    if (reinterpret_cast<uintptr_t>(buffer.bytes) % 8 != 0) misuse("a buffer is not aligned");
    state.buffers.push_back(buffer);
  }
  state.buffers.back().used += size_of(work.kind);
  state.buffers.back().work.push_back(work);
}

}  // namespace hvtrace::stand_in

using namespace hvtrace;
using namespace hvtrace::stand_in;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
EXPORTED CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback,
                                    void* /*data*/) {
  if (has_fault("too-new")) return CUPTI_ERROR_NOT_COMPATIBLE;
  if (has_fault("taken") || cupti().subscriber != nullptr)
    return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  cupti().subscriber = callback;
  *handle = reinterpret_cast<CUpti_SubscriberHandle>(&cupti());
  return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle /*handle*/) {
  cupti().callbacks.clear();
  return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiFinalize() { misuse("cuptiFinalize races with other threads"); }

EXPORTED CUptiResult cuptiEnableCallback(uint32_t /*enable*/, CUpti_SubscriberHandle /*handle*/,
                                         CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  cupti().callbacks.insert({domain, id});
  return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  if (!kCallNames.contains({domain, id})) return CUPTI_ERROR_INVALID_PARAMETER;
  *name = kCallNames.at({domain, id});
  return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiGetResultString(CUptiResult result, const char** text) {
  *text = result == CUPTI_ERROR_NOT_COMPATIBLE ? "CUPTI_ERROR_NOT_COMPATIBLE" : "CUPTI_ERROR_UNKNOWN";
  return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t* id) {
  *id = context->device;
  return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiGetContextId(CUcontext context, uint32_t* id) {
  *id = context->id;
  return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiGetStreamIdEx(CUcontext context, CUstream stream, uint8_t /*per_thread*/,
                                        uint32_t* id) {
  *id = stream_or_default(context, stream)->id;
  return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
  if (cupti().clock != nullptr || !cupti().kinds.empty())
    misuse("the clock was given twice, or after a kind was enabled");
  cupti().clock = clock;
  return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                                    CUpti_BuffersCallbackCompleteFunc complete) {
  cupti().request = request;
  cupti().complete = complete;
  return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  if (kind == CUPTI_ACTIVITY_KIND_KERNEL) misuse("KERNEL makes the kernels run one at a time");
  if (kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) misuse("GRAPH_TRACE turns off the records of a graph's nodes");
  cupti().kinds.insert(kind);
  return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  cupti().kinds.erase(kind);
  return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiActivityFlushAll(uint32_t flags) {
  if (::getpid() != cupti().process) misuse("a flush hangs in a forked child");
  if (has_fault("slow-flush") && !std::exchange(cupti().has_flushed, true)) std::this_thread::sleep_for(3s);
  const auto lock = lock_cupti();
  cupti().buffers.remove_if([&](const Buffer& buffer) {
    const bool goes = (flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) != 0 || has_ended(buffer);
    if (goes) deliver(buffer);
    return goes;
  });
  return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiActivityGetNextRecord(uint8_t* bytes, size_t size, CUpti_Activity** record) {
  uint8_t* next = *record == nullptr ? bytes : reinterpret_cast<uint8_t*>(*record) + size_of((*record)->kind);
  if (next >= bytes + size) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

EXPORTED CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext /*context*/, uint32_t /*stream*/,
                                                       size_t* dropped) {
  const auto lock = lock_cupti();
  *dropped = std::exchange(cupti().dropped, 0);
  return CUPTI_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
