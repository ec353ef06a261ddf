#include "cuda/calls.hpp"

#include <pthread.h>

#include "cuda/call_kinds.hpp"

namespace hvtrace::cuda {
namespace {

using coproc::machine_now;
using Role = CallKind::Role;

// CUDA 13 has fewer than 1,000 in each domain.
constexpr CUpti_CallbackId kMostCalls = 4096;

struct KnownCall {
  CallKind kind;
  std::once_flag defined;
  std::shared_ptr<const coproc::NamedEvent> slice;
};

// Set up before the first callback, and never destroyed.
struct Calls {
  Tracer& tracer;
  std::map<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>, KnownCall> known{};
  coproc::EventTable events{};
  // While any stream is being captured, a launch may only be adding a node to a graph.
  std::atomic<int> captures = 0;
};

std::atomic<Calls*> the_calls = nullptr;

// A thread's call that gives work. The runtime's makes one of the driver's, which may have a number of its
// own.
struct OuterLaunch {
  CallId call{};
  uint32_t depth = 0;
  bool lacks_device = true;
};
struct OpenWait {
  std::optional<ContextId> context;  // Nothing if it is not known what the call waits for.
  StreamId stream = StreamId::kAll;
  coproc::MachineTime began{};
  uint32_t depth = 0;
};
constinit thread_local OuterLaunch outer_launch;
constinit thread_local OpenWait open_wait;
constinit thread_local uint32_t capture_depth = 0;

const coproc::Shape& slice_shape(const CallKind& kind) {
  static const auto* const shapes = new std::array<coproc::Shape, 3>{
      {{"cuda", HVT_KIND_BEGIN, {}},
       {"cuda", HVT_KIND_BEGIN, {{"flow", HVT_TYPE_FLOW}}},
       {"cuda", HVT_KIND_BEGIN, {{"device", HVT_TYPE_INT}, {"stream", HVT_TYPE_INT}}}}};
  return (*shapes)[kind.gives_work() ? 1 : kind.waits() ? 2 : 0];
}

// The runtime's errors and the driver's are both 0 for success.
bool has_succeeded(const CUpti_CallbackData& call) {
  return call.functionReturnValue != nullptr && *static_cast<const int*>(call.functionReturnValue) == 0;
}

template <class Handle>
Handle first_argument(const CUpti_CallbackData& call) {
  return call.functionParams != nullptr ? *static_cast<const Handle*>(call.functionParams) : nullptr;
}

// The runtime's first call makes its context, and has none when it begins.
std::optional<DeviceId> device_of(const Cupti& cupti, const CUpti_CallbackData& call) {
  uint32_t id = 0;
  if (call.context == nullptr || cupti.GetDeviceId(call.context, &id) != CUPTI_SUCCESS) return std::nullopt;
  return DeviceId{id};
}

void expect_work(Calls& calls, const CUpti_CallbackData& call) {
  const std::optional<DeviceId> id = device_of(calls.tracer.cupti, call);
  if (!id) return;
  outer_launch.lacks_device = false;
  calls.tracer.launches.expect(outer_launch.call, calls.tracer.device(*id), calls.captures > 0);
}

// Only the outer call has the flow.
uint64_t flow_for(const Calls& calls, const CUpti_CallbackData& call) {
  return outer_launch.depth == 0 ? calls.tracer.launches.flow_of(CallId{call.correlationId}) : 0;
}

void enter_launch(Calls& calls, const CallKind& kind, const CUpti_CallbackData& call) {
  const CallId id{call.correlationId};
  const bool is_outer = outer_launch.depth == 0;
  if (is_outer) outer_launch = {id};
  ++outer_launch.depth;
  if (is_outer || id != outer_launch.call) {
    calls.tracer.launches.begin(id, outer_launch.call,
                                kind.role == Role::kLaunchesKernel   ? Launches::Kind::kKernel
                                : kind.role == Role::kCopiesAndWaits ? Launches::Kind::kBlockingCopy
                                                                     : Launches::Kind::kOther,
                                machine_now());
  }
  if (outer_launch.lacks_device) expect_work(calls, call);
}

void leave_launch(Calls& calls, const CUpti_CallbackData& call) {
  if (outer_launch.depth == 0 || --outer_launch.depth > 0) return;
  const coproc::MachineTime now = machine_now();
  if (outer_launch.lacks_device) expect_work(calls, call);
  calls.tracer.launches.end(outer_launch.call, has_succeeded(call), now);
}

// Returns the slice's device and stream, or -1 for each that is not known or not one.
std::array<hvt_value, 2> enter_wait(const Cupti& cupti, const CallKind& kind,
                                    const CUpti_CallbackData& call) {
  OpenWait wait{.depth = open_wait.depth + 1};
  uint32_t context = 0;
  uint32_t stream = static_cast<uint32_t>(StreamId::kAll);
  CUcontext named = kind.names_context ? first_argument<CUcontext>(call) : nullptr;
  if (call.context != nullptr && (named == nullptr || named == call.context) &&
      cupti.GetContextId(call.context, &context) == CUPTI_SUCCESS &&
      (kind.role == Role::kWaitsForContext ||
       cupti.GetStreamIdEx(call.context, first_argument<CUstream>(call), kind.per_thread_stream ? 1 : 0,
                           &stream) == CUPTI_SUCCESS)) {
    wait.context = ContextId{context};
    wait.stream = StreamId{stream};
  }
  const std::optional<DeviceId> device = wait.context ? device_of(cupti, call) : std::nullopt;
  wait.began = machine_now();
  // The runtime's call says what is waited for. The driver's calls inside it may be a part of that only.
  if (open_wait.depth++ == 0) open_wait = wait;
  return {hvt_int(device ? static_cast<int64_t>(*device) : -1),
          hvt_int(wait.stream != StreamId::kAll ? static_cast<int64_t>(wait.stream) : -1)};
}

void leave_wait(Calls& calls, const CUpti_CallbackData& call) {
  if (open_wait.depth == 0 || --open_wait.depth > 0 || !open_wait.context || !has_succeeded(call)) return;
  calls.tracer.launches.add_wait(*open_wait.context, open_wait.stream, open_wait.began, machine_now());
}

void follow_capture(Calls& calls, Role role, const CUpti_CallbackData& call) {
  if (call.callbackSite == CUPTI_API_ENTER) return void(++capture_depth);
  if (capture_depth == 0 || --capture_depth > 0) return;
  if (role == Role::kBeginsCapture && has_succeeded(call)) ++calls.captures;
  // A capture that has failed is over too.
  if (role == Role::kEndsCapture && calls.captures > 0) --calls.captures;
}

void enter(Calls& calls, KnownCall& known, const CUpti_CallbackData& call) {
  std::call_once(known.defined, [&] {
    known.slice = calls.events.find(hvt_process(), slice_shape(known.kind), known.kind.name);
  });
  std::array<hvt_value, 2> values{};
  if (known.kind.gives_work()) values[0] = hvt_uint(flow_for(calls, call));
  if (known.kind.waits()) values = enter_wait(calls.tracer.cupti, known.kind, call);
  // CUPTI keeps this word until the call returns.
  const bool enabled = hvt_event_enabled(known.slice->event) != 0;
  *call.correlationData =
      enabled ? 1U + static_cast<unsigned>(hvt_thread_write(known.slice->event, values.data())) : 0;
  if (known.kind.gives_work()) enter_launch(calls, known.kind, call);
}

void leave(Calls& calls, const KnownCall& known, const CUpti_CallbackData& call) {
  if (known.kind.gives_work()) leave_launch(calls, call);
  if (known.kind.waits()) leave_wait(calls, call);
  if (known.slice && *call.correlationData != 0)
    hvt_thread_end(known.slice->end, nullptr, *call.correlationData == 2 ? 1 : 0);
}

void on_call(void* /*context*/, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  Calls* calls = the_calls.load(std::memory_order_acquire);
  if (calls == nullptr || in_own_call) return;
  const auto found = calls->known.find({domain, id});
  if (found == calls->known.end()) return;
  KnownCall& known = found->second;
  const auto& call = *static_cast<const CUpti_CallbackData*>(data);
  if (known.kind.role == Role::kBeginsCapture || known.kind.role == Role::kEndsCapture)
    follow_capture(*calls, known.kind.role, call);
  call.callbackSite == CUPTI_API_ENTER ? enter(*calls, known, call) : leave(*calls, known, call);
}

}  // namespace

CUptiResult subscribe(const Cupti& cupti, CUpti_SubscriberHandle& subscriber) {
  return cupti.Subscribe(&subscriber, on_call, nullptr);
}

void trace_calls(Tracer& tracer, CUpti_SubscriberHandle subscriber) {
  auto* const calls = new Calls{tracer};
  for (const CUpti_CallbackDomain domain : {CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API}) {
    for (CUpti_CallbackId id = 1; id < kMostCalls; ++id) {
      const char* name = nullptr;
      if (tracer.cupti.GetCallbackName(domain, id, &name) != CUPTI_SUCCESS || name == nullptr) continue;
      if (CallKind kind = CallKind::of(name); kind.role != Role::kTrivial)
        calls->known[{domain, id}].kind = std::move(kind);
    }
  }
  the_calls = calls;
  // A forked child cannot use CUDA, and its copies of the layer's locks may be held.
  ::pthread_atfork(nullptr, nullptr, [] { the_calls = nullptr; });
  for (const auto& [key, known] : calls->known)
    tracer.cupti.EnableCallback(1, subscriber, key.first, key.second);
}

}  // namespace hvtrace::cuda
