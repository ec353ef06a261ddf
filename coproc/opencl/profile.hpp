// Whether to believe a command's timestamps.
#pragma once

#include <optional>

#include "opencl/command.hpp"

namespace hvtrace::opencl {

// Follows one device's clock, in nanoseconds. Some counters wrap at 32 or 36 bits, and no query says so; but
// a wrap of either leaves a reading a whole number of 2^32 away from where the host's clock expects it.
class ProfileChecker {
 public:
  static constexpr uint64_t kWrap = uint64_t{1} << 32;
  static constexpr uint64_t kLongWrap = uint64_t{1} << 36;

  explicit ProfileChecker(MachineTime queued_slack) : queued_slack_(queued_slack) {}

  // Takes the wraps and any slight disorder out of a completed command's profile and returns null, or says
  // why its times are impossible.
  const char* check(Command& command);

 private:
  struct Anchor {
    uint64_t queued;
    MachineTime before;
    MachineTime after;
  };

  uint64_t wraps_before(uint64_t queued, const Command& command) const;

  MachineTime queued_slack_;
  std::optional<Anchor> anchor_;
  // It starts above 0, so that an older reading from before a wrap stays positive.
  uint64_t wrapped_ = kLongWrap;
  uint64_t period_ = 0;  // Once the counter has been seen to wrap.
};

}  // namespace hvtrace::opencl
