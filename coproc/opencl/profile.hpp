// A command's four timestamps, and whether to believe them.
#pragma once

#include <array>
#include <optional>

#include "command.hpp"

namespace hvtrace::opencl {

struct Profile {
  enum Stage : uint8_t { kQueued, kSubmitted, kStarted, kEnded, kStages };
  // Left in a timestamp that the driver did not write.
  static constexpr uint64_t kUnwritten = UINT64_MAX;

  static Profile read(cl_event event);

  std::array<uint64_t, kStages> times{kUnwritten, kUnwritten, kUnwritten, kUnwritten};
};

// Follows one device's clock, in nanoseconds. Some counters wrap at 32 or 36 bits, and no query says so; but
// a wrap of either leaves a reading a whole number of 2^32 away from where the host's clock expects it.
class ProfileChecker {
 public:
  // `seen` is when the command was known to have finished. Takes the wraps out of `profile` and returns null,
  // or says why its times are impossible.
  const char* check(Profile& profile, const Command& command, MachineTime seen);

 private:
  struct Anchor {
    uint64_t queued;
    MachineTime before;
    MachineTime after;
  };

  uint64_t wraps_before(uint64_t queued, const Command& command) const;

  std::optional<Anchor> anchor_;
  uint64_t wrapped_ = 0;
};

}  // namespace hvtrace::opencl
