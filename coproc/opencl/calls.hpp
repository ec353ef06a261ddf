#pragma once

#include "opencl/driver.hpp"

namespace hvtrace::opencl {

// Gives every enqueue call a slice on the calling thread and a span on the device, joined by a flow; and
// builds and waits a slice.
void hook_calls(cl_icd_dispatch& layer);

}  // namespace hvtrace::opencl
