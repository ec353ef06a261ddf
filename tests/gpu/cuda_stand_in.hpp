// What the two halves of the stand-in for CUDA share. It is built on the real headers, as libcuda.so.1 with
// CUPTI inside it, and computes nothing. $CUDA_FAULT has any of:
//   early, late   CUPTI's times are 300 µs off.
//   drops         It drops every tenth record, and counts it.
//   slow-flush    Its first flush takes three seconds.
//   stuck         No buffer is delivered until the program waits for a whole device.
//   taken         Another profiler has subscribed.
//   too-new       It does not work with the driver.
//   two-ids       A driver's call inside the runtime's has a correlation id of its own.
// Whatever would hang, crash or mislead with the real one ends the process with a line that starts with
// "misuse".
#pragma once

#include <cupti.h>

#include <functional>
#include <string>

#include "base/machine_clock.hpp"

#define EXPORTED extern "C" [[gnu::visibility("default")]]

struct CUctx_st {
  uint32_t device;
  uint32_t id;
};
struct CUstream_st {
  CUcontext context;
  uint32_t id;
  hvtrace::Nanos free_at{};
};

namespace hvtrace::stand_in {

bool has_fault(const char* fault);
[[noreturn]] void misuse(const char* what);

struct Work {
  CUpti_ActivityKind kind;
  std::string name{};  // A kernel named `uncollected` gets no times.
  uint64_t size = 0;   // A kernel's grid, or the bytes.
  uint8_t copy_kind = 0;
  uint32_t graph = 0;
  uint32_t call = 0;
  CUstream_st stream{};
  Nanos start{};
  Nanos end{};
};

// Runs `body` as a call that a subscriber is told of. It is given the correlation id.
int call(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* arguments,
         const std::function<int(uint32_t)>& body);
void record(const Work& work);
void end_stuck_fault();
CUcontext& current_context();
CUstream stream_or_default(CUcontext context, CUstream stream);

}  // namespace hvtrace::stand_in
