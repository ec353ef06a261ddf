#include "clock/cycle_map.hpp"

#include <algorithm>
#include <bit>

#include "base/files.hpp"
#include "base/machine_clock.hpp"
#include "clock/cycles.hpp"

namespace hvtrace {
namespace {

using Piece = CycleMap::Piece;

constexpr size_t kMaxPieces = 1024;
constexpr Nanos kRateWindow = 100ms;
// Between samples that are farther apart, several bends may have cancelled each other.
constexpr Nanos kLongGap = 250ms;
// Writers read the counter with no fence, so it may be read a little before its place in the program.
constexpr Nanos kLeastError = 128ns;
// How far another CPU's reading may be ahead of a later sample.
constexpr Nanos kCpuSkew = 1us;
constexpr Nanos kSamplePeriod = 4ms;
constexpr int64_t kBillion = 1'000'000'000;

uint64_t slope_of(Nanos time, uint64_t cycles) {
  return static_cast<uint64_t>(
      std::min<Int128>((Int128{time.count()} << Piece::kSlopeBits) / cycles, INT64_MAX));
}

Nanos time_for(uint64_t cycles, uint64_t slope) {
  return Nanos{
      static_cast<int64_t>(std::min<Int128>(Int128{cycles} * slope >> Piece::kSlopeBits, kNever.count()))};
}

Nanos share_of(Nanos time, int64_t ppb) {
  return Nanos{static_cast<int64_t>(Int128{time.count()} * ppb / kBillion)};
}

// To a power of two, so that neighbouring records have the same bound, which is then free to store.
Nanos rounded_up(Nanos error) {
  const auto least = static_cast<uint64_t>(std::clamp(error, kLeastError, kNever / 2).count());
  return Nanos{static_cast<int64_t>(std::bit_ceil(least))};
}

}  // namespace

void CycleMap::add(const ClockSample& sample) {
  const Nanos slack = (sample.after - sample.before) / 2 + 1ns;
  Knot to{raw(sample.reading) + offset_, sample.after - slack + 1ns, slack};
  if (!last_) {
    last_ = older_ = newer_ = to;
    return;
  }
  if (to.cycles == last_->cycles || to.time <= last_->time) return;
  const Nanos gap = to.time - last_->time;
  const bool restarted = sample.reading < frontier();
  if (restarted) {
    // As if the counter had run on, so that readings on both sides fall into place.
    const Int128 missed = slope_ == 0 ? gap.count() : (Int128{gap.count()} << Piece::kSlopeBits) / slope_;
    to.cycles = last_->cycles + static_cast<uint64_t>(missed) + 1;
    former_offset_ = std::exchange(offset_, to.cycles - raw(sample.reading));
  }

  const Nanos miss = std::chrono::abs(gap - time_for(to.cycles - last_->cycles, slope_));
  const Nanos noise = last_->slack + to.slack + share_of(gap, doubt_ppb_);
  // The kernel lets its clock be slewed by a tenth at most.
  if (restarted || miss > noise + gap / 8 + 1us) {
    add_break(to);
  } else {
    const Nanos unseen = gap > kLongGap ? share_of(gap, int64_t{kDefaultMaxDriftPpm} * 1000) : 0ns;
    add_chord(to, std::min(gap, miss + noise + unseen));
    learn_rate(to);
  }
  last_ = to;
  if (pieces_.size() > kMaxPieces) thin_out();
}

void CycleMap::add_chord(const Knot& to, Nanos error) {
  const uint64_t length = to.cycles - last_->cycles;
  const uint64_t slope = slope_of(to.time - last_->time, length);
  const Nanos tick = time_for(1, slope) + 1ns;
  pieces_.push_back({last_->cycles, length, last_->time, slope,
                     rounded_up(error + std::max(last_->slack, to.slack) + tick)});
}

// Each half of the readings keeps to the rate of its own side, if there is time for both. The bound covers
// the whole gap.
void CycleMap::add_break(const Knot& to) {
  const Nanos gap = to.time - last_->time;
  const uint64_t length = to.cycles - last_->cycles;
  add_chord(to, gap);
  if (slope_ < pieces_.back().slope && length >= 2) {
    Piece second = pieces_.back();
    pieces_.back().length = length / 2;
    pieces_.back().slope = second.slope = slope_;
    second.from += length / 2;
    second.length -= length / 2;
    second.time = to.time - time_for(second.length, slope_);
    pieces_.push_back(second);
  }
  older_ = newer_ = to;
  // A second break in a row means that the rate itself is wrong.
  const bool again = std::exchange(just_broke_, true);
  if (again) slope_ = 0;
  doubt_ppb_ = slope_ == 0 ? kBillion : std::max<int64_t>(doubt_ppb_, 1'000'000);
}

void CycleMap::learn_rate(const Knot& to) {
  just_broke_ = false;
  if (to.time - newer_.time >= kRateWindow) older_ = std::exchange(newer_, to);
  const Nanos window = to.time - older_.time;
  const auto doubt =
      static_cast<int64_t>(Int128{(older_.slack + to.slack).count()} * kBillion / window.count()) + 1;
  if (doubt > std::max<int64_t>(doubt_ppb_, 10'000)) return;
  slope_ = slope_of(window, to.cycles - older_.cycles);
  doubt_ppb_ = doubt;
}

// Joins the pieces of the older half in pairs. They matter only to a writer that was stopped in mid-record.
void CycleMap::thin_out() {
  const size_t pairs = pieces_.size() / 4;
  for (size_t i = 0; i < pairs; ++i) {
    const Piece a = pieces_[2 * i];
    const Piece b = pieces_[2 * i + 1];
    Piece joined{a.from, a.length + b.length, a.time};
    joined.slope = slope_of(pieces_[2 * i + 2].time - a.time, joined.length);
    const auto off = [&](const Piece& old, uint64_t cycles) {
      return std::chrono::abs(joined.at(Ticks{cycles}) - old.at(Ticks{cycles}));
    };
    const Nanos moved = std::max({off(a, b.from), off(b, b.from), off(b, b.from + b.length)});
    joined.error = std::min(std::max(a.error, b.error) + moved + 1ns, kNever / 2);
    pieces_[i] = joined;
  }
  const auto kept = pieces_.begin() + static_cast<ptrdiff_t>(pairs);
  pieces_.erase(kept, kept + static_cast<ptrdiff_t>(pairs));
}

Piece CycleMap::piece_at(Ticks reading) const {
  const Piece impossible{raw(reading), 1, kNever};
  if (pieces_.empty()) return impossible;
  uint64_t offset = offset_;
  if (reading >= frontier()) {
    const Nanos ahead = time_for(raw(reading) - raw(frontier()), slope_);
    if (ahead <= kCpuSkew) return {raw(reading), 1, last_->time, 0, rounded_up(last_->slack + ahead)};
    if (!former_offset_ || raw(reading) + *former_offset_ >= last_->cycles) return impossible;
    offset = *former_offset_;
  }
  const uint64_t cycles = raw(reading) + offset;
  const auto later = std::ranges::upper_bound(pieces_, cycles, {}, &Piece::from);
  if (later == pieces_.begin()) return {raw(reading), 1, later->time, 0, later->time};
  Piece piece = later[-1];
  piece.from -= offset;
  return piece;
}

CycleClock::CycleClock() {
  if (usable()) sample();
}

bool CycleClock::usable() {
  if (const Nanos now = continuous_now(); kHasCycleCounter && now - checked_at_ >= 1s) {
    checked_at_ = now;
    usable_ =
        read_line("/sys/devices/system/clocksource/clocksource0/current_clocksource") == kCycleClockSource;
  }
  return usable_;
}

bool CycleClock::keep_up() {
  const bool due = usable_ && continuous_now() - sampled_at_ >= kSamplePeriod;
  if (due) sample();
  return due;
}

void CycleClock::sample() {
  ClockSample best;
  for (int attempt = 0; attempt < 4; ++attempt) {
    const Nanos before = continuous_now();
    order_cycles();
    const Ticks reading{raw(cycles_now()) & INT64_MAX};
    order_cycles();
    const Nanos after = continuous_now();
    if (after - before < best.after - best.before) best = {before, reading, after};
  }
  sampled_at_ = best.after;
  map_.add(best);
}

}  // namespace hvtrace
