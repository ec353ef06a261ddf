// The known habits of drivers that the layer must allow for from the first command on.
#pragma once

#include "common/machine_time.hpp"
#include "opencl/driver.hpp"

namespace hvtrace::opencl {

struct Quirks {
  explicit Quirks(cl_device_id device);

  // A query about a running command returns only when the command has ended.
  bool queries_block = false;
  // The event of a blocking transfer is complete only after a flush.
  bool transfers_need_flush = false;
  // How far QUEUED can be from a reading of the device's clock inside the enqueue call.
  coproc::MachineTime queued_slack{};
};

// "OpenCL", the device's name, and a number if an earlier device has that name too.
std::string source_name(cl_device_id device);

}  // namespace hvtrace::opencl
