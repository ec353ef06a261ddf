// The program's command queues, and the devices behind them. Any thread.
#pragma once

#include <optional>
#include <vector>

#include "device.hpp"

namespace hvtrace::opencl {

struct Queue {
  Device* device = nullptr;  // Devices are never freed.
  std::shared_ptr<Lane> lane;
  bool in_order = true;
};

// Nothing if the queue is not traced, or no recording is on.
std::optional<Queue> find_recording_queue(cl_command_queue queue);

// Turns profiling on in every queue that is made, and hides that from the program.
void hook_queues(cl_icd_dispatch& layer);

// With `at_exit`, close_devices() runs when the process exits, before the driver's own clean-up.
void close_devices_at_exit(bool at_exit);
void close_devices();

}  // namespace hvtrace::opencl
