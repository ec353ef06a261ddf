#include "opencl/command.hpp"

namespace hvtrace::opencl {

bool Command::poll() {
  if (!event) return true;
  const MachineTime asked = machine_now();
  status = info<cl_int>(driver->clGetEventInfo, event.get(), CL_EVENT_COMMAND_EXECUTION_STATUS);
  if (status > CL_COMPLETE) {
    // Statuses count down from CL_QUEUED as stages count up.
    for (cl_int stage = CL_QUEUED - std::min(status, CL_QUEUED) + 1; stage < Profile::kStages; ++stage) {
      not_yet[static_cast<size_t>(stage)] = asked;
    }
    return false;
  }
  for (cl_uint stage = 0; status == CL_COMPLETE && stage < Profile::kStages; ++stage) {
    uint64_t& time = profile.times[stage];
    if (driver->clGetEventProfilingInfo(event.get(), CL_PROFILING_COMMAND_QUEUED + stage, sizeof time, &time,
                                        nullptr) != CL_SUCCESS) {
      time = Profile::kUnwritten;
    }
  }
  seen_over = machine_now();
  last_query_took = seen_over - asked;
  event.reset();
  return true;
}

}  // namespace hvtrace::opencl
