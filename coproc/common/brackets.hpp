// Clock samples for a device whose clock cannot be read: a command starts after its submission, and has ended
// by the time that the host sees it over.
#pragma once

#include <optional>
#include <vector>

#include "common/machine_time.hpp"

namespace hvtrace::coproc {

struct ClockSample {
  MachineTime before;
  DeviceTime time;
  MachineTime after;
};

// One command says little: on a busy queue it starts long after its submission, and it may be seen late. But
// the clock gains only so much, so what a quick start shows also holds later, and what a quick sight shows
// also held earlier. One thread at a time.
class Brackets {
 public:
  enum class Guess : uint8_t {
    kMiddle,
    // The driver has already put its times on the machine's clock, with no stated error. They stay as they
    // are wherever the brackets allow that.
    kAsGiven,
  };

  explicit Brackets(Guess guess) : guess_(guess) {}

  void add(MachineTime submitted, DeviceTime start, DeviceTime end, MachineTime seen_over);
  // For the commands since the last call, in order. The last is past all their ends.
  std::vector<ClockSample> take_samples();

 private:
  // How far the machine's clock can be ahead of the device's, at one time of the device.
  struct Point {
    MachineTime time;
    MachineTime least;
    MachineTime most;
  };

  ClockSample sample_at(const Point& point) const;

  Guess guess_;
  std::vector<Point> points_;
  std::optional<Point> newest_;  // Of earlier calls.
};

}  // namespace hvtrace::coproc
