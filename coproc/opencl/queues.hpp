// The program's command queues, and the devices behind them. Any thread.
#pragma once

#include <optional>
#include <vector>

#include "opencl/device.hpp"

namespace hvtrace::opencl {

struct Queue {
  Device* device = nullptr;  // Devices are never freed.
  std::shared_ptr<coproc::Queue> lane;
  bool in_order = true;
};

// Nothing if the queue is not traced, or no recording is on.
std::optional<Queue> find_recording_queue(cl_command_queue queue);

// Turns profiling on in every queue that is made, and hides that from the program.
void hook_queues(cl_icd_dispatch& layer);

// For clCreateCommandQueueWithProperties, and the extension that has it for OpenCL 1.2.
using CreateQueue = cl_command_queue (*)(cl_context, cl_device_id, const cl_queue_properties*, cl_int*);
cl_command_queue create_queue_with_properties(CreateQueue create, cl_context context, cl_device_id id,
                                              const cl_queue_properties* given, cl_int* error);

}  // namespace hvtrace::opencl
