// A command, from its enqueue call until its span is written.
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

// A command's four timestamps, on the device's clock.
struct Profile {
  enum Stage : uint8_t { kQueued, kSubmitted, kStarted, kEnded, kStages };
  // Left in a timestamp that the driver did not write.
  static constexpr uint64_t kUnwritten = UINT64_MAX;

  std::array<uint64_t, kStages> times{kUnwritten, kUnwritten, kUnwritten, kUnwritten};
};

struct Command {
  // Asks the driver, unless the command is known to be over. Once it is, takes its profile and lets go of its
  // event. Returns whether it is over.
  bool poll();

  OwnedEvent event;
  std::shared_ptr<Lane> lane{};  // Null for a probe, which only samples the clock.
  const hvt_event* span = nullptr;
  const char* name = "";
  Work work{};
  uint64_t flow = 0;
  bool in_order = false;
  // The number of the device's recording in which the lane expects its span, or 0.
  uint32_t expected_in = 0;
  // Around the enqueue call: the driver stamped QUEUED between them.
  MachineTime before{};
  MachineTime after{};

  // When it was last known not to have reached each stage.
  std::array<MachineTime, Profile::kStages> not_yet{};
  MachineTime seen_over{};
  cl_int status = CL_QUEUED;  // Negative if it failed.
  Profile profile{};
};

}  // namespace hvtrace::opencl
