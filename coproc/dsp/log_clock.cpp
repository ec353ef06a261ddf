#include "log_clock.hpp"

#include <algorithm>

#include "textlog/line_parser.hpp"

namespace hvtrace::dsp {
namespace {

// In doubt a step back is a restart: that costs a marker, where a missed one would misplace all later lines.
constexpr Nanos kSureSwap = 1ms;
constexpr Nanos kLongestSwap = 100ms;
constexpr Nanos kSwapWait = 500ms;
// How much the delay of lines may vary. Zephyr's deferred logging holds them for up to a second.
constexpr Nanos kDelaySpread = 2s;
// A clock that leaps this far ahead of the host's has been set to the date.
constexpr Nanos kLeastSetting = std::chrono::years{1};

}  // namespace

bool LogClock::is_swap(Int128 printed, Int128 back, Nanos waited) const {
  const Int128 longest = std::min(rate_.ticks_in(kLongestSwap), period_ / 16);
  // A time that is nearer to zero than to the last one looks more like a restart.
  return waited <= kSwapWait && back <= longest && (back <= rate_.ticks_in(kSureSwap) || printed > back);
}

// Whether a banner, or a leap ahead, shows that the line is not on the clock of the one before it.
bool LogClock::begins_anew(Int128 printed, Nanos arrival) const {
  const Int128 last = newest_->ticks % period_;
  if (booted_ && (printed < last || last > rate_.ticks_in(textlog::kLongestStartUp))) return true;
  return printed - last > rate_.ticks_in(arrival - newest_->arrival + kLeastSetting);
}

LogClock::Reading LogClock::read(Ticks printed, Nanos arrival) {
  const Int128 counter = raw(printed) % period_;
  const bool wraps = period_ <= UINT64_MAX;
  const auto reading = [](Int128 ticks, bool restarted) {
    return Reading{Ticks{static_cast<uint64_t>(ticks)}, restarted};
  };
  const bool goes_on = newest_ && !begins_anew(counter, arrival);
  booted_ = false;
  if (goes_on) {
    const Nanos waited = arrival - newest_->arrival;
    const Int128 ahead = (counter - newest_->ticks % period_ + period_) % period_;
    const bool stepped_back = counter < newest_->ticks % period_;
    if (ahead != 0 && (stepped_back || wraps) && is_swap(counter, period_ - ahead, waited)) {
      return reading(newest_->ticks + ahead - period_, false);
    }
    // Whole periods may have passed in silence. The host's clock says how many, if any number fits.
    const Int128 expected = rate_.ticks_in(waited);
    const Int128 step = ahead + std::max<Int128>(0, (expected - ahead + period_ / 2) / period_) * period_;
    const Int128 slack = rate_.ticks_in(kDelaySpread + waited / 1000);
    const bool fits = wraps && step - expected <= slack && expected - step <= slack;
    if (fits || !stepped_back) {
      newest_ = {newest_->ticks + (fits ? step : ahead), arrival};
      return reading(newest_->ticks, false);
    }
  }
  const bool restarted = newest_.has_value();
  // One period up, so that a swapped line from before a wrap stays positive.
  newest_ = {counter + (wraps ? period_ : 0), arrival};
  return reading(newest_->ticks, restarted);
}

}  // namespace hvtrace::dsp
