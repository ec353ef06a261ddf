// Gives each call of CUDA's runtime and driver a slice on the calling thread.
#pragma once

#include "cuda/tracer.hpp"

namespace hvtrace::cuda {

// CUPTI allows one subscriber in a process, so this is also how another profiler is found.
CUptiResult subscribe(const Cupti& cupti, CUpti_SubscriberHandle& subscriber);
// From now on CUPTI calls back. Call it once.
void trace_calls(Tracer& tracer, CUpti_SubscriberHandle subscriber);

}  // namespace hvtrace::cuda
