// A command that has been enqueued, and has not yet been seen to finish.
#pragma once

#include <hvtrace/source.h>

#include <array>
#include <chrono>

#include "driver.hpp"

namespace hvtrace::opencl {

// On the machine's continuous clock.
using MachineTime = std::chrono::nanoseconds;
inline MachineTime machine_now() { return MachineTime{hvt_now()}; }

// What a span says of its command, beyond its times.
struct Work {
  enum class Kind : uint8_t { kPlain, kBytes, kKernel };

  static Work bytes(size_t count) { return {Kind::kBytes, {count}}; }

  Kind kind = Kind::kPlain;
  std::array<uint64_t, 6> numbers{};  // Bytes; or the global and the local size, 0 where the driver chooses.
  cl_kernel kernel = nullptr;         // Valid during the enqueue call only.
};

// A queue's place in the trace. It outlives the queue while commands are pending, and is then used again.
struct Lane {
  hvt_lane* handle = nullptr;
  uint64_t last_start = 0;
};

struct Command {
  OwnedEvent event;
  std::shared_ptr<Lane> lane{};  // Null for a probe, which only samples the clock.
  const hvt_event* span = nullptr;
  const char* name = "";
  Work work{};
  uint64_t flow = 0;
  bool in_order = false;
  // Around the enqueue call: the driver stamped QUEUED between them.
  MachineTime before{};
  MachineTime after{};
};

}  // namespace hvtrace::opencl
