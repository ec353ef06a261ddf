#include "clock/clock_map.hpp"

#include <algorithm>
#include <utility>

namespace hvtrace {
namespace {

// Samples this old still shape the guess.
constexpr Nanos kHistory = 2s;
// Two minutes of rounds. Older segments are joined into one, with wider bounds.
constexpr size_t kMaxSegments = 1200;
// Over a longer time, two corrections could well cancel each other unseen.
constexpr Nanos kLongestSteadySegment = 250ms;
// Covers the rounding in to_x and slow.
constexpr Nanos kRounding = 2ns;
// x and sample times are clamped to this, so that no sum of four of them overflows.
constexpr Nanos kFar = kNever / 2;

Nanos width(const Bracket& point) { return point.after - point.before; }

// The fences of a segment that bound a reading at `x`.
auto lower_fence(const auto& fences, Nanos x) {
  return std::ranges::partition_point(fences, [x](const auto& fence) { return fence.x < x; }) - 1;
}

auto upper_fence(const auto& fences, Nanos x) {
  return std::ranges::partition_point(fences, [x](const auto& fence) { return fence.x <= x; });
}

}  // namespace

ClockMap::ClockMap(const ClockSpec& spec, Nanos not_before)
    : max_drift_ppm_(spec.max_drift_ppm),
      drift_fraction_(((int64_t{spec.max_drift_ppm} << kDriftBits) + 999'999) / 1'000'000),
      not_before_(not_before),
      last_before_(not_before) {
  const Int128 nanos = Int128{spec.rate.seconds} * 1'000'000'000;
  shift_ = 62;
  while (((nanos << shift_) / spec.rate.ticks) >> 62 != 0) --shift_;
  scale_ = static_cast<uint64_t>((nanos << shift_) / spec.rate.ticks);
  tick_ = Nanos{static_cast<int64_t>((nanos + spec.rate.ticks - 1) / spec.rate.ticks)};
}

Nanos ClockMap::to_x(Ticks reading) const {
  const Int128 x = ((Int128{raw(reading)} - raw(*origin_)) * scale_) >> shift_;
  return Nanos{static_cast<int64_t>(std::clamp<Int128>(x, -kFar.count(), kFar.count()))};
}

// The inverse of to_x, for an x that is not negative.
Ticks ClockMap::first_reading_at(Nanos x) const {
  const Int128 reading = raw(*origin_) + ((Int128{x.count()} << shift_) + scale_ - 1) / scale_;
  return Ticks{static_cast<uint64_t>(std::min<Int128>(reading, UINT64_MAX))};
}

Nanos ClockMap::drift_over(Nanos x) const {
  return Nanos{static_cast<int64_t>((Int128{x.count()} * drift_fraction_) >> kDriftBits)};
}

// A clock that loses a share d takes 1/(1-d) as long; d(1+2d) covers that for every d allowed.
Nanos ClockMap::fast(Nanos x) const { return x + drift_over(x + 2 * drift_over(x)); }

void ClockMap::narrow(Envelope& envelope, const Point& point) const {
  if (point.before != -kNever) envelope.slow_key = std::max(envelope.slow_key, point.before - slow(point.x));
  if (point.after != kNever) envelope.fast_key = std::min(envelope.fast_key, point.after - fast(point.x));
}

// How far a sample is from where earlier ones allow it: positive if the clock stopped, negative if it jumped.
Nanos ClockMap::miss(const Envelope& envelope, const Point& point) const {
  if (point.after != kNever && envelope.slow_key != -kNever) {
    const Nanos earliest = slow(point.x) + envelope.slow_key;
    if (point.after < earliest) return point.after - earliest;
  }
  if (point.before == -kNever || envelope.fast_key == kNever) return 0ns;
  return std::max(0ns, point.before - (fast(point.x) + envelope.fast_key));
}

// Adds the tightest sides of `points` to the history, and fits the line again.
void ClockMap::remember(std::span<const Point> points) {
  std::erase_if(history_, [&](const Bracket& old) { return old.x < points.back().x - kHistory; });
  // A few runs a round, so that a first round with many samples already shows the slope.
  const size_t run = points.size() <= 16 ? points.size() : points.size() / 4 + 1;
  for (size_t start = 0; start < points.size(); start += run) {
    const auto part = points.subspan(start, std::min(run, points.size() - start));
    const Line tilt{part.front().x, 0ns, line_.slope_ppb};
    const auto by = [&](Nanos Point::*side) {
      return [&tilt, side](const Point& a, const Point& b) {
        return a.*side - tilt.at(a.x) < b.*side - tilt.at(b.x);
      };
    };
    history_.push_back(*std::max_element(part.begin(), part.end(), by(&Point::before)));
    history_.push_back(*std::min_element(part.begin(), part.end(), by(&Point::after)));
  }
  line_ = fit_line(history_, int64_t{max_drift_ppm_} * 1000);
  if (history_.back().x - history_.front().x > kHistory / 2) slope_ppb_ = line_.slope_ppb;
}

// The fitted line, kept within what `points` allow and never behind the last knot.
Nanos ClockMap::guess_at(Nanos x, std::span<const Point> points) const {
  Nanos time = line_.at(x);
  for (const Point& point : points) {
    const Nanos slack = drift_over(std::chrono::abs(x - point.x));
    if (point.before != -kNever) time = std::max(time, point.before + (x - point.x) - slack);
    if (point.after != kNever) time = std::min(time, point.after + (x - point.x) + slack);
  }
  return std::clamp(time, segments_.empty() ? -kFar : segments_.back().to.time, kFar);
}

// `inside` are the samples up to `to`, and `later` those beyond it that no jump parts from it.
ClockMap::Segment& ClockMap::add_segment(Knot to, std::span<const Point> inside, std::span<const Point> later,
                                         bool jumped) {
  Segment segment{.from = segments_.empty() ? to : segments_.back().to, .to = to, .jumped = jumped};
  if (to.x > segment.from.x) {
    segment.slope =
        (Int128{(to.time - segment.from.time).count()} << kSlopeBits) / (to.x - segment.from.x).count();
  }
  const auto key = [&](const Point& point, Nanos side) { return jumped ? side : side - slow(point.x); };

  segment.lower.push_back({-kNever, jumped ? last_before_ : envelope_.slow_key});
  if (jumped) envelope_ = {};
  for (const Point& point : inside) {
    // Of the samples in a jump, only the last is surely on the far side.
    if (!jumped || &point == &inside.back()) narrow(envelope_, point);
    if (point.before == -kNever) continue;
    last_before_ = std::max(last_before_, point.before);
    has_lower_side_ = true;
    const Nanos fence = key(point, point.before);
    if (fence > segment.lower.back().key) segment.lower.push_back({point.x, fence});
  }

  Nanos least = kNever;
  for (const Point& point : later) {
    if (point.after != kNever) least = std::min(least, key(point, point.after));
  }
  segment.upper.push_back({kNever, least});
  for (auto point = inside.rbegin(); point != inside.rend(); ++point) {
    if (point->after != kNever && key(*point, point->after) < segment.upper.back().key) {
      segment.upper.push_back({point->x, key(*point, point->after)});
    }
  }
  std::reverse(segment.upper.begin(), segment.upper.end());
  return segments_.emplace_back(std::move(segment));
}

ClockBreak ClockMap::add_break(ClockBreak::Cause cause, Knot to, std::span<const Point> inside,
                               std::span<const Point> later) {
  Segment& segment = add_segment(to, inside, later, cause != ClockBreak::Cause::kStopped);
  envelope_.fast_key = kNever;
  narrow(envelope_, inside.back());

  // The break is most likely in the longest silence between a question and its answer. If the clock moved on
  // meanwhile, as in a sleep, the records cluster at both ends of that stretch, so guesses part in the
  // middle. If it did not, as in a pause, nearly all of them came before.
  const Knot& from = segment.from;
  const Point& silent = *std::ranges::max_element(inside, {}, width);
  const Nanos asked = from.x + std::max(0ns, silent.before - from.time);
  Nanos x = asked < silent.x ? asked + (silent.x - asked) / 2 : silent.x;
  const Nanos gap = (to.time - from.time) - (to.x - from.x);
  segment.side_slope_ppb = slope_ppb_;
  const Line before{from.x, from.time, slope_ppb_};
  std::optional<StopHint> hint = std::exchange(stop_hint_, std::nullopt);
  if (hint && (hint->time <= from.time || hint->time >= to.time)) hint.reset();
  if (hint) {
    const Nanos at_hint = std::min(Line{from.time, from.x, -slope_ppb_}.at(hint->time), to.x);
    x = hint->exact ? at_hint : gap > 0ns ? std::min(x, at_hint) : x;
  }
  // Neither side's guesses may pass this time. After a jump they share out the time that there is.
  Nanos time = std::min(before.at(x), to.time);
  if (gap < 0ns && !(hint && hint->exact)) {
    const Nanos middle = from.time + (to.time - from.time) / 2;
    time =
        std::clamp(cause == ClockBreak::Cause::kRestarted ? inside.front().before : middle, middle, to.time);
  }
  segment.step = Knot{x, time};
  const Nanos seen = gap < 0ns ? std::clamp(inside.front().before, from.time, time) : time;
  return {cause, seen, cause == ClockBreak::Cause::kRestarted ? 0ns : gap};
}

std::vector<ClockBreak> ClockMap::add_round(std::span<const ClockSample> samples) {
  const bool steady = std::exchange(steady_, false);
  std::vector<ClockSample> sorted;
  for (const ClockSample& sample : samples) {
    const bool informs = sample.before <= sample.after && (sample.before > -kFar || sample.after < kFar);
    if (informs && (!calibrated() || sample.reading > frontier_)) sorted.push_back(sample);
  }
  if (sorted.empty()) return {};
  std::stable_sort(sorted.begin(), sorted.end(),
                   [](const ClockSample& a, const ClockSample& b) { return a.reading < b.reading; });
  if (!origin_) origin_ = sorted.front().reading;
  frontier_ = sorted.back().reading;

  // A reading is made up to a tick after the counter reached it.
  std::vector<Point> all;
  all.reserve(sorted.size());
  for (const ClockSample& sample : sorted) {
    all.push_back({to_x(sample.reading),
                   sample.before <= -kFar ? -kNever : std::min(sample.before, kFar) - tick_ - kRounding,
                   sample.after >= kFar ? kNever : std::max(sample.after, -kFar) + kRounding});
  }
  const std::span<const Point> points(all);

  // Each pass takes the run [first, end) that agrees with itself. The samples in [start, first) are too slow
  // to tell on which side of the break before that run they lie.
  std::vector<ClockBreak> breaks;
  std::optional<ClockBreak::Cause> cause;
  for (size_t start = 0, first = 0; first < points.size();) {
    Envelope envelope = cause ? Envelope{} : envelope_;
    const size_t least = cause || !calibrated() ? first + 1 : first;
    size_t next = first;
    Nanos missed = 0ns;
    for (; next < points.size(); ++next) {
      missed = miss(envelope, points[next]);
      // A sleep that the clock happened to get nearly right would otherwise be smeared over its neighbours.
      const bool hinted = !cause && calibrated() && stop_hint_ && points[next].before > stop_hint_->time;
      if (next >= least && (missed != 0ns || sorted[next].restarted || hinted)) break;
      narrow(envelope, points[next]);
    }
    size_t end = next;
    while (next < points.size() && end > least && width(points[end - 1]) > std::chrono::abs(missed) / 2)
      --end;

    if (end > first) {
      const auto run = points.subspan(first, end - first);
      if (cause) history_.clear();
      remember(run);
      const Knot head{run.front().x, guess_at(run.front().x, run)};
      const size_t rest = cause || !calibrated() ? 1 : 0;
      if (cause) {
        breaks.push_back(add_break(*cause, head, points.subspan(start, first + 1 - start), run.subspan(1)));
      } else if (!calibrated()) {
        Segment& earliest = add_segment(head, run.first(1), run.subspan(1), false);
        // A clock that is older than its supposed birth came from elsewhere, as a restored guest's does.
        const Nanos key = birth_.value_or(0ns) - slow(to_x(Ticks{}));
        if (birth_ && slow(head.x) + key < head.time) earliest.lower.front().key = key;
      }
      if (run.size() > rest) {
        const Point& last = run.back();
        const Nanos time = guess_at(last.x, run);
        const Nanos error = Estimate{time, last.before, last.after}.error();
        add_segment({last.x, time, std::min(error, kNever)}, run.subspan(rest), {}, false);
        if (steady && rest == 0 && next == points.size()) bound_by_steadiness();
      }
    }
    if (next < points.size()) {
      cause = sorted[next].restarted ? ClockBreak::Cause::kRestarted
              : missed >= 0ns        ? ClockBreak::Cause::kStopped
                                     : ClockBreak::Cause::kJumped;
    }
    start = end;
    first = next;
  }
  if (stop_hint_ && stop_hint_->time <= segments_.back().to.time) stop_hint_.reset();
  while (segments_.size() > kMaxSegments) forget_oldest();
  recent_ = nullptr;
  return breaks;
}

// A correction bends or steps the true line. Wherever in the newest segment that happens, the line strays
// from the chord by no more than its end strays from where the previous segment's rate leads.
void ClockMap::bound_by_steadiness() {
  if (segments_.size() < 2) return;
  Segment& segment = segments_.back();
  const Segment& previous = segments_[segments_.size() - 2];
  const Nanos length = segment.to.x - segment.from.x;
  const Nanos previous_length = previous.to.x - previous.from.x;
  if (previous.step || length > kLongestSteadySegment || previous_length < 1ms ||
      std::max({previous.from.error, segment.from.error, segment.to.error}) > kLongestSteadySegment) {
    return;
  }
  const Int128 surprise = (segment.slope - previous.slope) * length.count() >> kSlopeBits;
  // The true surprise can be greater, by the errors of the three knots.
  const Nanos unseen = (previous.from.error + segment.from.error) * length.count() / previous_length.count() +
                       segment.from.error + segment.to.error;
  const Int128 tolerance =
      (surprise < 0 ? -surprise : surprise) +
      (unseen + std::max(segment.from.error, segment.to.error) + tick_ + 2 * kRounding).count();
  segment.tolerance = Nanos{static_cast<int64_t>(std::min<Int128>(tolerance, kNever.count()))};
}

// Joins the second segment to the third. The first stays: it answers for what came before any sample.
void ClockMap::forget_oldest() {
  const Segment& older = segments_[1];
  Segment& newer = segments_[2];
  Segment joined{.from = older.from, .to = newer.to, .jumped = older.jumped || newer.jumped};
  if (joined.to.x > joined.from.x) {
    joined.slope = (Int128{(joined.to.time - joined.from.time).count()} << kSlopeBits) /
                   (joined.to.x - joined.from.x).count();
  }
  Nanos lower = older.lower.front().key;
  Nanos upper = newer.upper[newer.upper.size() < 2 ? 0 : newer.upper.size() - 2].key;
  if (newer.upper.size() >= 2 && newer.upper[newer.upper.size() - 2].x < newer.to.x)
    upper = newer.upper.back().key;
  if (joined.jumped && !older.jumped) lower = lower == -kNever ? not_before_ : lower + slow(older.from.x);
  if (joined.jumped && !newer.jumped && upper != kNever) upper += slow(newer.to.x) + tick_;
  joined.lower = {{-kNever, lower}};
  joined.upper = {{kNever, upper}};
  newer = std::move(joined);
  segments_.erase(segments_.begin() + 1);
}

// The segment with from.x <= x < to.x; the first for what lies before all. x is before the last knot.
const ClockMap::Segment& ClockMap::segment_at(Nanos x) const {
  if (recent_ == nullptr || x < recent_->from.x || x >= recent_->to.x) {
    recent_ = &*std::partition_point(segments_.begin(), segments_.end(),
                                     [x](const Segment& segment) { return segment.to.x <= x; });
  }
  return *recent_;
}

Estimate ClockMap::convert(Ticks reading) const {
  const Nanos x = to_x(reading);
  if (const Knot& last = segments_.back().to; x >= last.x) {
    // A jump may lie ahead, unseen, so only the order of readings says how early this one can be.
    return {Line{last.x, last.time, slope_ppb_}.at(x), x > last.x ? last_before_ : not_before_, kNever};
  }
  const Segment& segment = segment_at(x);
  Nanos time{};
  if (x < segment.from.x) {
    time = std::max(segment.from.time + (x - segment.from.x), std::min(not_before_, segment.from.time));
  } else if (!segment.step) {
    time = segment.from.time +
           Nanos{static_cast<int64_t>(((x - segment.from.x).count() * segment.slope) >> kSlopeBits)};
  } else if (x < segment.step->x) {
    time =
        std::min(Line{segment.from.x, segment.from.time, segment.side_slope_ppb}.at(x), segment.step->time);
  } else {
    time = std::max(Line{segment.to.x, segment.to.time, segment.side_slope_ppb}.at(x), segment.step->time);
  }

  const auto lower = lower_fence(segment.lower, x);
  const auto upper = upper_fence(segment.upper, x);
  const Nanos base = segment.jumped ? 0ns : slow(x);
  const Nanos earliest =
      lower->key == -kNever ? not_before_ : std::max(not_before_, base + lower->key - tick_);
  const Nanos latest = upper->key == kNever ? kNever : base + upper->key + tick_;
  if (segment.tolerance == kNever) return {time, earliest, latest};
  return {time, std::max(earliest, time - segment.tolerance), std::min(latest, time + segment.tolerance)};
}

std::optional<ClockMap::Piece> ClockMap::piece_at(Ticks reading) const {
  if (!covers(reading) || reading < *origin_) return std::nullopt;
  const Nanos x = to_x(reading);
  if (x >= segments_.back().to.x) return std::nullopt;
  const Segment& segment = segment_at(x);
  if (x < segment.from.x || segment.step || segment.jumped || segment.slope > INT64_MAX) return std::nullopt;
  const auto lower = lower_fence(segment.lower, x);
  const auto upper = upper_fence(segment.upper, x);
  if (lower->key == -kNever || upper->key == kNever || slow(x) + lower->key - tick_ < not_before_)
    return std::nullopt;

  Nanos end = std::min(segment.to.x, upper->x);
  if (lower + 1 != segment.lower.end()) end = std::min(end, lower[1].x + 1ns);
  Piece piece;
  piece.origin_ = *origin_;
  piece.end_ = first_reading_at(end);
  piece.scale_ = scale_;
  piece.shift_ = shift_;
  piece.from_x_ = segment.from.x.count();
  piece.from_time_ = segment.from.time;
  piece.slope_ = static_cast<uint64_t>(segment.slope);
  piece.drift_fraction_ = static_cast<uint64_t>(drift_fraction_);
  piece.lower_ = lower->key - tick_;
  piece.upper_ = upper->key + tick_;
  piece.tolerance_ = segment.tolerance;
  return piece;
}

}  // namespace hvtrace
