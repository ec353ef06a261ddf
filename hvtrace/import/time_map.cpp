#include "import/time_map.hpp"

namespace hvtrace::import {
namespace {

Nanos clamped(Int128 nanos) {
  return Nanos{static_cast<int64_t>(std::clamp<Int128>(nanos, -kNever.count(), kNever.count()))};
}

}  // namespace

TimeMap::TimeMap(SyncPoint point, Rate rate)
    : pieces_{{point, Int128{rate.seconds} * 1'000'000'000, rate.ticks}} {}

TimeMap::TimeMap(std::span<const SyncPoint> points) {
  for (size_t i = 1; i < points.size(); ++i) {
    const SyncPoint& from = points[i - 1];
    pieces_.push_back({from, (points[i].time - from.time).count(), raw(points[i].stamp) - raw(from.stamp)});
  }
}

void TimeMap::shift(Nanos offset) {
  for (Piece& piece : pieces_) piece.from.time = clamped(Int128{piece.from.time.count()} + offset.count());
  first_ = clamped(Int128{first_.count()} + offset.count());
  last_ = clamped(Int128{last_.count()} + offset.count());
}

Nanos TimeMap::time_of(Int128 stamp) const {
  const auto started = [stamp](const Piece& piece) { return raw(piece.from.stamp) <= stamp; };
  const Piece& piece = *(std::partition_point(pieces_.begin() + 1, pieces_.end(), started) - 1);
  const Int128 ticks = std::clamp<Int128>(stamp, -kNever.count(), kNever.count()) - raw(piece.from.stamp);
  if (piece.nanos == piece.ticks) return clamped(piece.from.time.count() + ticks);
  // To the nearest nanosecond.
  const Int128 scaled = ticks * piece.nanos;
  return clamped(piece.from.time.count() +
                 (scaled + (scaled < 0 ? -piece.ticks : piece.ticks) / 2) / piece.ticks);
}

std::optional<Nanos> TimeMap::plain_shift(Stamp first, Stamp last) const {
  if (pieces_.size() != 1 || pieces_.front().nanos != pieces_.front().ticks) return std::nullopt;
  const Nanos start = time_of(first);
  if (start == -kNever || time_of(last) == kNever) return std::nullopt;
  return start - Nanos{raw(first)};
}

double TimeMap::period() const {
  Int128 nanos = 0;
  Int128 ticks = 0;
  for (const Piece& piece : pieces_) {
    nanos += piece.nanos;
    ticks += piece.ticks;
  }
  return static_cast<double>(nanos) / static_cast<double>(ticks);
}

void TimeMap::bound_by(std::span<const Bracket> evidence, uint32_t drift_ppm) {
  const auto [first, last] = std::minmax_element(
      evidence.begin(), evidence.end(), [](const Bracket& a, const Bracket& b) { return a.x < b.x; });
  // A ClockMap is final only between its samples, so each end gets one more, just outside.
  first_ = first->x - 1ns;
  last_ = last->x;
  drift_ppm_ = drift_ppm;
  std::vector<ClockSample> samples;
  const auto add = [&](const Bracket& bracket, Nanos moved) {
    const Nanos origin = first_ - moved;
    samples.push_back({bracket.before - origin, as_ticks(bracket.x - origin), bracket.after - origin});
  };
  add(*first, -1ns);
  for (const Bracket& bracket : evidence) add(bracket, 0ns);
  add(*last, 1ns);
  bounds_ = std::make_shared<ClockMap>(ClockSpec{.max_drift_ppm = drift_ppm}, -kNever);
  bounds_->add_round(samples);
}

Nanos TimeMap::estimate_error(Nanos time) const {
  const Nanos inside = std::clamp(time, first_ + 1ns, std::max(last_, first_ + 1ns));
  const Nanos x = inside - first_;
  const Estimate bound = bounds_->convert(as_ticks(x));
  const Int128 beyond = Int128{std::chrono::abs(time - inside).count()} * drift_ppm_ / 1'000'000;
  return clamped(
      std::max(Int128{x.count()} - bound.earliest.count(), Int128{bound.latest.count()} - x.count()) +
      beyond);
}

}  // namespace hvtrace::import
