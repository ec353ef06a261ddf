#include "vulkan/gpu_clock.hpp"

#include <algorithm>
#include <cmath>

namespace hvtrace::vulkan {
namespace {

// The time of the first timestamp. It leaves room for years on both sides, since a counter can start anew.
constexpr long double kOrigin = uint64_t{1} << 58;
constexpr size_t kMostUnproven = 256;

MachineTime between(DeviceTime first, DeviceTime second) {
  return MachineTime{static_cast<int64_t>(raw(second) - raw(first))};
}

}  // namespace

GpuClock::GpuClock(double period_ns, uint32_t valid_bits)
    : period_(period_ns),
      mask_(valid_bits >= 64 ? UINT64_MAX : (uint64_t{1} << valid_bits) - 1),
      tick_(static_cast<int64_t>(std::ceil(period_ns))) {}

DeviceTime GpuClock::time_near(Timestamp stamp, MachineTime about) {
  if (!anchor_) anchor_ = {stamp, 0, about};
  const auto expected =
      static_cast<uint64_t>(static_cast<int64_t>((about - anchor_->about).count() / period_));
  const uint64_t step = static_cast<uint64_t>(stamp) - static_cast<uint64_t>(anchor_->stamp);
  const uint64_t off_by = ((step - expected + mask_ / 2) & mask_) - mask_ / 2;
  anchor_ = {stamp, static_cast<int64_t>(static_cast<uint64_t>(anchor_->ticks) + expected + off_by), about};
  return DeviceTime{
      static_cast<uint64_t>(std::clamp(kOrigin + anchor_->ticks * period_, kOrigin / 2, 2 * kOrigin))};
}

uint64_t GpuClock::nanoseconds_between(Timestamp first, Timestamp second) const {
  const uint64_t ticks = (static_cast<uint64_t>(second) - static_cast<uint64_t>(first)) & mask_;
  return static_cast<uint64_t>(std::min(ticks * period_, kOrigin));
}

void GpuClock::add_calibration(MachineTime before, Timestamp stamp, MachineTime after) {
  if (calibration_ == Calibration::kUnproven && calibrations_.size() == kMostUnproven)
    calibrations_.erase(calibrations_.begin() + kMostUnproven / 2);
  // The counter came to this value up to a tick before it was read.
  calibrations_.push_back({before - tick_, time_near(stamp, after), after + tick_});
}

void GpuClock::add_command(MachineTime submitted, DeviceTime start, DeviceTime end, MachineTime seen_over) {
  submitted -= tick_;
  seen_over += tick_;
  if (calibration_ == Calibration::kUnproven && !calibrations_.empty()) {
    const coproc::ClockSample& reading = calibrations_.back();
    const MachineTime to_start = between(reading.time, start);
    const MachineTime to_end = between(reading.time, end);
    const bool agrees = reading.after + to_start + coproc::drift_over(to_start) >= submitted &&
                        reading.before + to_end - coproc::drift_over(to_end) <= seen_over;
    calibration_ = agrees ? Calibration::kRight : Calibration::kWrong;
  }
  if (is_measured()) brackets_.add(submitted, start, end, seen_over);
}

void GpuClock::give_samples(coproc::Source& source) {
  std::vector<coproc::ClockSample> samples = brackets_.take_samples();
  if (calibration_ == Calibration::kRight)
    samples.insert(samples.end(), calibrations_.begin(), calibrations_.end());
  if (calibration_ != Calibration::kUnproven) calibrations_.clear();
  for (const auto& [before, time, after] : samples) source.sample(before, time, after);
}

}  // namespace hvtrace::vulkan
