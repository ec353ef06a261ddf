#include "clock/tick_extender.hpp"

#include <algorithm>
#include <utility>

namespace hvtrace {
namespace {

// Room between the old counter's ticks and the new one's, so that records of each stay on their own side.
constexpr Nanos kRestartGap = 1h;

}  // namespace

Ticks TickExtender::extend(Ticks reading, Nanos now) {
  const uint64_t mask = bits_ == 64 ? UINT64_MAX : (uint64_t{1} << bits_) - 1;
  if (!anchor_) {
    // One period up, so that an older reading from before a wrap stays positive.
    anchor_ = {(raw(reading) & mask) + mask + 1, now};
    restart_due_ = false;
  }
  uint64_t expected = anchor_->ticks + static_cast<uint64_t>(rate_.ticks_in(now - anchor_->time));
  if (std::exchange(restart_due_, false)) {
    expected += static_cast<uint64_t>(rate_.ticks_in(kRestartGap));
    offset_ = expected - raw(reading);
    anchor_ = {expected, now};
    newest_.reset();
    restart_unreported_ = true;
  }
  const uint64_t window_end = expected + mask / 8;
  return Ticks{window_end - ((window_end - raw(reading) - offset_) & mask)};
}

ClockSample TickExtender::extend(ClockSample sample) {
  const Ticks reading = sample.reading;
  const Nanos time = sample.after != kNever ? sample.after : sample.before;
  sample.reading = extend(reading, time);
  if (newest_ && sample.before > newest_->after && sample.reading < newest_->reading) {
    restart();
    sample.reading = extend(reading, time);
  }
  if (!newest_ || sample.reading >= newest_->reading) {
    newest_ = sample;
    // A slow sample does not say when the counter had that value.
    const bool slow = bits_ < 64 && sample.before != -kNever && sample.after != kNever &&
                      rate_.ticks_in(sample.after - sample.before) > (Int128{1} << (bits_ - 4));
    if (!slow) anchor_ = {raw(sample.reading), time};
  }
  sample.restarted = std::exchange(restart_unreported_, false);
  return sample;
}

}  // namespace hvtrace
