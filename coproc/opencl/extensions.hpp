#pragma once

#include "opencl/driver.hpp"

namespace hvtrace::opencl {

// A program asks for an extension's functions by name, and then calls the driver directly. For those that
// enqueue work or make queues, it is given the layer's own.
void hook_extensions(cl_icd_dispatch& layer);

}  // namespace hvtrace::opencl
