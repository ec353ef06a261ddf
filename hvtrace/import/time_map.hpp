// Turns one input's stamps into times on the trace's clock.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "clock/clock_map.hpp"
#include "import/input.hpp"

namespace hvtrace::import {

// How far a clock is taken to wander about a rate that was measured.
inline constexpr uint32_t kWanderPpm = 50;

// Straight lines between knots, and the nearest line beyond them, in exact integer arithmetic. It never
// decreases.
class TimeMap {
 public:
  // Through one point, at a rate.
  TimeMap(SyncPoint point, Rate rate);
  // Through two or more points, which rise in both stamp and time.
  explicit TimeMap(std::span<const SyncPoint> points);

  void shift(Nanos offset);
  // The map rests on evidence: at the time `x` that it gives, the true time was in the bracket. Bounds then
  // come from a ClockMap of those, assuming that the clock strays from this map by no more than `drift_ppm`.
  void bound_by(std::span<const Bracket> evidence, uint32_t drift_ppm);

  // Nothing says how far the map can be off, so every bound is kNever.
  void leave_unbounded() { unbounded_ = true; }

  // Clamped to [-kNever, kNever].
  Nanos time_of(Int128 stamp) const;
  Nanos time_of(Stamp stamp) const { return time_of(Int128{raw(stamp)}); }
  // What time_of() adds to each stamp from `first` to `last`, if that is all it does to them.
  std::optional<Nanos> plain_shift(Stamp first, Stamp last) const;
  // Of a time that time_of() gave; 0 if the map was given, not estimated.
  Nanos error_at(Nanos time) const { return bounds_ ? estimate_error(time) : unbounded_ ? kNever : 0ns; }

  // Nanoseconds a tick, from the first knot to the last.
  double period() const;

 private:
  struct Piece {
    SyncPoint from;
    Int128 nanos;  // In so many ticks.
    Int128 ticks;
  };

  Nanos estimate_error(Nanos time) const;

  std::vector<Piece> pieces_;
  std::shared_ptr<ClockMap> bounds_;  // Its readings and times count from first_.
  Nanos first_{};
  Nanos last_{};
  uint32_t drift_ppm_ = 0;
  bool unbounded_ = false;
};

}  // namespace hvtrace::import
