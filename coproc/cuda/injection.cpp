// CUDA's driver loads the library that $CUDA_INJECTION64_PATH names, and calls this as it initializes.
#include <cstdio>
#include <hvtrace/trace.hpp>

#include "cuda/calls.hpp"

namespace hvtrace::cuda {
namespace {

// Returns why the program's CUDA cannot be traced, or nothing.
std::string start_tracing() {
  std::string problem = "CUPTI was not found; install the CUDA toolkit's, or set HVTRACE_CUPTI to its path";
  for (const std::string& path : cupti_candidates()) {
    const std::optional<Cupti> cupti = Cupti::load(path);
    if (!cupti) continue;
    CUpti_SubscriberHandle subscriber = nullptr;
    const CUptiResult result = subscribe(*cupti, subscriber);
    if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
      return "another profiler has CUPTI, which serves one at a time; run the program without that one";
    // It may be too new for the driver, and the next may not.
    if (result != CUPTI_SUCCESS) {
      problem = path + " does not work with this driver (" + cupti->describe(result) +
                "); set HVTRACE_CUPTI to the path of one that does";
      continue;
    }
    auto* const tracer = new Tracer(*cupti);
    problem = tracer->start();
    if (problem.empty()) {
      trace_calls(*tracer, subscriber);
    } else {
      cupti->Unsubscribe(subscriber);
    }
    break;
  }
  return problem;
}

}  // namespace
}  // namespace hvtrace::cuda

// It always reports success, so that the program runs.
extern "C" HVT_API int InitializeInjection() {
  static std::atomic<bool> called = false;
  if (called.exchange(true)) return 1;
  if (const std::string problem = hvtrace::cuda::start_tracing(); !problem.empty()) {
    std::fprintf(stderr, "hvtrace: CUDA is not traced: %s\n", problem.c_str());
    HVT_INSTANT("cuda", "not_traced", "problem", problem);
  }
  return 1;
}
