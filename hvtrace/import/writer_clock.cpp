#include "import/writer_clock.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "import/stage.hpp"

namespace hvtrace::import {
namespace {

Int128 period_of(const Stage& stage) {
  const InputOptions& options = stage.options();
  if (!options.wrap) return options.bits < 64 ? Int128{1} << options.bits : 0;
  const std::optional<Rate> rate = stage.rate();
  if (!rate) throw UsageError("--wrap is a time, and it counts ticks; give --rate too, or else --bits");
  // To the nearest tick.
  const Int128 period = (rate->ticks_in(std::min(2 * *options.wrap, kNever)) + 1) / 2;
  if (period < 256) throw UsageError("--wrap is too short; give at least 256 ticks");
  return period;
}

}  // namespace

// As with a live source, a reading may lie up to an eighth of a period before the one it follows.
std::optional<Stamp> Unwrapper::next(Int128 reading) {
  if (!period_) period_ = period_of(stage_);
  const Int128 period = *period_;
  if (stage_.options().bits < 64 && (reading < 0 || reading >= period)) return std::nullopt;
  Int128 value = reading;
  if (period != 0 && last_) {
    const Int128 earliest = *last_ - (period - 1) / 8;
    value = earliest + ((reading - earliest) % period + period) % period;
  }
  if (value > kNever.count() || value < -kNever.count()) return std::nullopt;
  if (last_ && value - reading > added_) stage_.note_wrap(static_cast<int64_t>(value - *last_));
  added_ = last_ ? std::max(added_, value - reading) : 0;
  last_ = static_cast<int64_t>(value);
  return Stamp{*last_};
}

Stamp WriterClock::shifted(Stamp stamp) const {
  return Stamp{std::clamp(raw(stamp) + shift_, -kNever.count(), kNever.count())};
}

Stamp WriterClock::in_order(LaneId lane, Stamp stamp) {
  const std::optional<Rate> rate = stage_.rate();
  if (!rate || raw(last_) - raw(shifted(stamp)) <= rate->ticks_in(1s)) return sorted_in(lane, stamp);
  stage_.warn_once(
      "its clock starts anew, so what follows is placed right after what came before; for a counter that "
      "wraps, give --wrap, or --rate and --bits");
  return after_break(lane, stamp, "restarted", shift_);
}

Stamp WriterClock::sorted_in(LaneId lane, Stamp stamp) {
  const Stamp time = shifted(stamp);
  if (time < last_) stage_.mark(Marker::kRetrograde, last_, lane, {1, raw(time)});
  return last_ = time;
}

Stamp WriterClock::after_break(LaneId lane, Stamp stamp, std::string_view cause, int64_t shift) {
  stage_.mark(Marker::kClockBreak, last_, lane, {cause, 0});
  // One tick later, or the record would come before its marker.
  shift_ = std::clamp(std::max(shift, raw(last_) + 1 - raw(stamp)), -kNever.count(), kNever.count());
  return last_ = std::max(last_, shifted(stamp));
}

}  // namespace hvtrace::import
