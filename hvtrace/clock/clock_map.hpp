// Turns one clock into the next, with an error bound. docs/clocks.md has the method and its assumptions.
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "clock/clock_spec.hpp"
#include "clock/estimate.hpp"
#include "clock/line_fit.hpp"

namespace hvtrace {

struct ClockBreak {
  enum class Cause : uint8_t { kStopped, kJumped, kRestarted };
  Cause cause;
  Nanos time;  // The best guess, on the target clock.
  Nanos gap;   // Time that the clock missed; negative if it gained.
};

// Readings are first scaled to nominal nanoseconds, `x`. Each round of samples adds a segment, from the last
// knot to a new one, and a segment does not change once it is there:
//
//   time |                 __--o      o  knots; guesses lie on the line between them
//        |           __--''           |  a break: guesses keep to the rate of their own side, and the
//        |          |                    bounds cover both sides
//        |    __o--'
//        | o-'
//        +--------------------- x
//
// Bounds rest on one assumption, that the clock never gains more than its declared drift. With slow(x) being
// x less that drift, an earlier sample gives time >= slow(x) + (before - slow(its x)), and a later one gives
// time <= slow(x) + (after - slow(its x)). A segment keeps the bracketed terms that can win, as "fences".
//
// A steady segment has a second bound, which is usually far narrower. See expect_steady().
class ClockMap {
 public:
  // A stretch of readings with no knot, break or fence in it. It converts them exactly as convert() does, but
  // with no search and no branch. Times never decrease along it.
  class Piece {
   public:
    // The first reading that is not part of it.
    Ticks end() const { return end_; }
    Estimate convert(Ticks reading) const {
      const int64_t x = scaled(raw(reading) - raw(origin_), scale_, shift_);
      const Nanos time = from_time_ + Nanos{scaled(static_cast<uint64_t>(x - from_x_), slope_, kSlopeBits)};
      const Nanos slow{x - scaled(static_cast<uint64_t>(x), drift_fraction_, kDriftBits)};
      return {time, std::max(slow + lower_, time - tolerance_), std::min(slow + upper_, time + tolerance_)};
    }

   private:
    friend ClockMap;
    static int64_t scaled(uint64_t value, uint64_t factor, int shift) {
      return static_cast<int64_t>(Int128{value} * factor >> (shift & 63));
    }

    Ticks origin_{};
    Ticks end_{};
    uint64_t scale_ = 0;
    int shift_ = 0;
    int64_t from_x_ = 0;
    Nanos from_time_{};
    uint64_t slope_ = 0;
    uint64_t drift_fraction_ = 0;
    Nanos lower_{};
    Nanos upper_{};
    Nanos tolerance_{};
  };

  // The clock made no reading before `not_before`.
  explicit ClockMap(const ClockSpec& spec, Nanos not_before = 0ns);

  // Takes one round of samples, in any order, and fixes the map up to the newest.
  std::vector<ClockBreak> add_round(std::span<const ClockSample> samples);
  // The clock's machine was seen to stop at about this time or, if `exact`, ran nothing after it. That makes
  // a break, and improves the guesses around it. It never narrows a bound.
  void hint_stop(Nanos time, bool exact = false) {
    if (exact || !stop_hint_) stop_hint_ = {time, exact};
  }
  // A sample that is likely, not certain, for the next round. It too improves guesses only.
  void hint_sample(const ClockSample& sample) {
    if (calibrated()) history_.push_back({to_x(sample.reading), sample.before, sample.after});
  }
  // For the next round only: both clocks are computed from one counter. One is then a straight line in the
  // other, but for corrections. If the new knot lies close to where the rate so far puts it, every reading
  // in between lies as close to its guess.
  void expect_steady() { steady_ = true; }
  // The clock began at 0, no earlier than this. It bounds readings from before the first sample.
  void set_birth(Nanos time) { birth_ = time; }

  bool calibrated() const { return !segments_.empty(); }
  // The newest reading that was sampled. What lies before it is interpolated, and final.
  Ticks frontier() const { return frontier_; }
  bool covers(Ticks reading) const { return calibrated() && reading < frontier_; }
  // Needs calibrated(). From the frontier on it extrapolates, and `latest` is kNever.
  Estimate convert(Ticks reading) const;
  // The piece that this reading is in. Nothing in a break, outside the samples, or with a bound missing.
  std::optional<Piece> piece_at(Ticks reading) const;
  // How far the newest segment's guesses can be off, if it is steady; otherwise kNever.
  Nanos steady_error() const { return calibrated() ? segments_.back().tolerance : kNever; }

  int64_t drift_ppb() const { return -slope_ppb_; }
  // Whether no sample has said how early a reading can be, as with a log that is only read.
  bool one_sided() const { return !has_lower_side_; }

 private:
  static constexpr int kSlopeBits = 40;
  static constexpr int kDriftBits = 32;

  struct Fence {
    Nanos x;
    Nanos key;
  };
  struct Knot {
    Nanos x;
    Nanos time;
    Nanos error = kNever;  // Of `time`, by the sample at `x`.
  };
  struct Segment {
    Knot from;
    Knot to;
    Int128 slope = 0;            // Time per x, with 40 fraction bits.
    std::optional<Knot> step{};  // Where guesses change sides, in a break.
    int64_t side_slope_ppb = 0;  // Of the guesses on each side of the step.
    bool jumped = false;         // The assumption failed here: the fences hold plain times.
    Nanos tolerance = kNever;    // If steady: how far its guesses can be off.
    std::vector<Fence> lower{};  // Each holds for greater x. Keys rise.
    std::vector<Fence> upper{};  // Each holds for smaller x. Keys rise.
  };
  // A sample, on the x axis.
  using Point = Bracket;
  struct StopHint {
    Nanos time;
    bool exact;
  };
  struct Envelope {
    Nanos slow_key = -kNever;
    Nanos fast_key = kNever;
  };

  Nanos to_x(Ticks reading) const;
  Ticks first_reading_at(Nanos x) const;
  Nanos drift_over(Nanos x) const;
  Nanos slow(Nanos x) const { return x - drift_over(x); }
  Nanos fast(Nanos x) const;
  void narrow(Envelope& envelope, const Point& point) const;
  Nanos miss(const Envelope& envelope, const Point& point) const;

  void remember(std::span<const Point> points);
  Nanos guess_at(Nanos x, std::span<const Point> points) const;
  Segment& add_segment(Knot to, std::span<const Point> inside, std::span<const Point> later, bool jumped);
  ClockBreak add_break(ClockBreak::Cause cause, Knot to, std::span<const Point> inside,
                       std::span<const Point> later);
  void bound_by_steadiness();
  void forget_oldest();
  const Segment& segment_at(Nanos x) const;

  uint64_t scale_ = 0;  // Nanoseconds a tick, shifted left by shift_.
  int shift_ = 0;
  Nanos tick_{};
  uint32_t max_drift_ppm_;
  int64_t drift_fraction_;  // With 32 fraction bits.
  Nanos not_before_;

  std::optional<Ticks> origin_;  // x = 0.
  Ticks frontier_{};
  Envelope envelope_;             // Of all samples since the last break.
  Nanos last_before_;             // The latest `before` of any sample so far.
  std::vector<Bracket> history_;  // The tightest samples of recent rounds since the last break.
  Line line_;
  int64_t slope_ppb_ = 0;
  bool has_lower_side_ = false;
  bool steady_ = false;
  std::optional<StopHint> stop_hint_;
  std::optional<Nanos> birth_;
  std::deque<Segment> segments_;
  mutable const Segment* recent_ = nullptr;
};

}  // namespace hvtrace
