// A GPU's timestamp counter, and where its samples come from.
#pragma once

#include "common/brackets.hpp"
#include "common/source.hpp"

namespace hvtrace::vulkan {

using coproc::DeviceTime;
using coproc::machine_now;
using coproc::MachineTime;

// A timestamp as the driver gives it: so many periods, in so many valid bits.
enum class Timestamp : uint64_t {};

// Calibrated timestamps are used once a command's own times have agreed with one. Until then, and if they
// disagree, the clock is measured by when commands were submitted and seen over. One thread at a time.
class GpuClock {
 public:
  GpuClock(double period_ns, uint32_t valid_bits);

  // Of all the times that a timestamp can stand for, the one nearest to `about`.
  DeviceTime time_near(Timestamp stamp, MachineTime about);
  // From one timestamp to a later one, less than a wrap apart. If it is the earlier one, that is nearly a
  // wrap.
  uint64_t nanoseconds_between(Timestamp first, Timestamp second) const;
  MachineTime tick() const { return tick_; }

  bool wants_calibration() const { return calibration_ != Calibration::kWrong; }
  bool is_measured() const { return calibration_ != Calibration::kRight; }
  void add_calibration(MachineTime before, Timestamp stamp, MachineTime after);
  void add_command(MachineTime submitted, DeviceTime start, DeviceTime end, MachineTime seen_over);
  void give_samples(coproc::Source& source);

 private:
  enum class Calibration : uint8_t { kUnproven, kRight, kWrong };
  struct Anchor {
    Timestamp stamp;
    int64_t ticks;  // Since the first timestamp, with no wraps.
    MachineTime about;
  };

  long double period_;
  uint64_t mask_;
  MachineTime tick_;
  std::optional<Anchor> anchor_;
  Calibration calibration_ = Calibration::kUnproven;
  std::vector<coproc::ClockSample> calibrations_;  // Not yet given.
  coproc::Brackets brackets_{coproc::Brackets::Guess::kMiddle};
};

}  // namespace hvtrace::vulkan
