#pragma once

#include <hvtrace/source.h>

#include <chrono>

namespace hvtrace::coproc {

// On the machine's continuous clock.
using MachineTime = std::chrono::nanoseconds;
inline MachineTime machine_now() { return MachineTime{hvt_now()}; }

// Nanoseconds on a device's own clock, with no wraps.
enum class DeviceTime : uint64_t {};
constexpr uint64_t raw(DeviceTime time) { return static_cast<uint64_t>(time); }

// The most that a device's clock gains in `elapsed`. It is the SDK's default, on which all bounds rest.
constexpr MachineTime drift_over(MachineTime elapsed) { return std::chrono::abs(elapsed) / 1333; }

// The most device time that a command can have taken if the host waited `elapsed` for it: generous drift, and
// a coarse counter.
constexpr uint64_t at_most(MachineTime elapsed) {
  return static_cast<uint64_t>((elapsed + elapsed / 100 + std::chrono::milliseconds{1}).count());
}

}  // namespace hvtrace::coproc
