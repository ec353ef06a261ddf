#include "common/brackets.hpp"

#include <algorithm>

namespace hvtrace::coproc {
namespace {

using namespace std::chrono_literals;

// A sample every so often costs a bound 0.15 µs.
constexpr MachineTime kSampleEvery = 200us;

}  // namespace

void Brackets::add(MachineTime submitted, DeviceTime start, DeviceTime end, MachineTime seen_over) {
  const MachineTime from{static_cast<int64_t>(raw(start))};
  const MachineTime to{static_cast<int64_t>(raw(end)) + 1};
  const MachineTime drift = drift_over(to - from);
  const MachineTime least = submitted - from;
  // A coarse counter can make a command look longer than the host waited.
  const MachineTime most = std::max(least, seen_over + 1ns - to);
  points_.push_back({from, least, most + drift});
  points_.push_back({to, least - drift, most});
}

ClockSample Brackets::sample_at(const Point& point) const {
  const DeviceTime time{static_cast<uint64_t>(point.time.count())};
  if (guess_ == Guess::kMiddle) return {point.time + point.least, time, point.time + point.most};
  // hvtrace guesses at the middle of its samples, so the narrower side is widened to match the other.
  const MachineTime middle = std::clamp(0ns, point.least, point.most);
  const MachineTime reach = std::max(middle - point.least, point.most - middle);
  return {point.time + middle - reach, time, point.time + middle + reach};
}

std::vector<ClockSample> Brackets::take_samples() {
  std::ranges::stable_sort(points_, {}, &Point::time);
  // Where a neighbour contradicts a point, the clock has jumped, and the point keeps to what it knows itself.
  const Point* earlier = newest_ ? &*newest_ : nullptr;
  for (Point& point : points_) {
    if (earlier != nullptr && earlier->time > point.time) continue;
    const MachineTime least =
        earlier != nullptr ? earlier->least - drift_over(point.time - earlier->time) : point.least;
    if (least <= point.most) point.least = std::max(point.least, least);
    earlier = &point;
  }
  if (earlier != nullptr) newest_ = Point(*earlier);
  for (size_t i = points_.size(); i-- > 1;) {
    Point& point = points_[i - 1];
    const MachineTime most = points_[i].most + drift_over(points_[i].time - point.time);
    if (most >= point.least) point.most = std::min(point.most, most);
  }

  std::vector<ClockSample> samples;
  for (auto first = points_.begin(); first != points_.end();) {
    const auto last = std::find_if(
        first, points_.end(), [&](const Point& point) { return point.time >= first->time + kSampleEvery; });
    samples.push_back(sample_at(*first));
    if (last - first > 1) samples.push_back(sample_at(last[-1]));
    first = last;
  }
  points_.clear();
  return samples;
}

}  // namespace hvtrace::coproc
