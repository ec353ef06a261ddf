// A command, from its enqueue call until its span is written.
#pragma once

#include <array>

#include "common/command.hpp"
#include "opencl/driver.hpp"

namespace hvtrace::opencl {

using coproc::machine_now;
using coproc::MachineTime;

// What a span says of its command, beyond its times.
struct Work {
  enum class Kind : uint8_t { kPlain, kBytes, kKernel };

  static Work bytes(size_t count) { return {Kind::kBytes, {count}}; }

  Kind kind = Kind::kPlain;
  std::array<uint64_t, 6> numbers{};  // Bytes; or the global and the local size, 0 where the driver chooses.
  cl_kernel kernel = nullptr;         // Valid during the enqueue call only.
};

// A command's four timestamps, on the device's clock.
struct Profile {
  enum Stage : uint8_t { kQueued, kSubmitted, kStarted, kEnded, kStages };
  // Left in a timestamp that the driver did not write.
  static constexpr uint64_t kUnwritten = UINT64_MAX;

  std::array<uint64_t, kStages> times{kUnwritten, kUnwritten, kUnwritten, kUnwritten};
};

// The driver stamped QUEUED between `before` and `after`. A probe, which only samples the clock, has no
// queue.
struct Command : coproc::Command {
  // Asks the driver, unless the command is known to be over. Once it is, takes its profile and lets go of its
  // event. Returns whether it is over.
  bool poll();

  OwnedEvent event{};
  Work work{};
  bool in_order = false;
  bool is_marker = false;  // Or a barrier: it does no work.

  // When it was last known not to have reached each stage.
  std::array<MachineTime, Profile::kStages> not_yet{};
  MachineTime last_query_took{};
  cl_int status = CL_QUEUED;  // Negative if it failed.
  Profile profile{};
};

}  // namespace hvtrace::opencl
