#include "machines/clock_sampler.hpp"

#include "base/machine_clock.hpp"

namespace hvtrace {
namespace {

// Round trips get quicker as the guest's caches warm up. With KVM's offset any one of them is exact.
constexpr int kDefaultPings = 5;
constexpr int kPrecisePings = 24;
// A trip this quick is enough for the default bound.
constexpr Nanos kQuickTrip = 200us;
// One thread makes all pings, so with many guests more of them would only wait for each other.
constexpr int kPingsOfAllGuests = 192;
// A slow guest's burst is cut short, because its records wait for the end of it.
constexpr int kFewestPingsWhenSlow = 2;
constexpr Nanos kLongestBurst = 40ms;
// By default a burst keeps a guest busy for about 1% of the time between two of them.
constexpr Nanos kLongestDefaultBurst = 2ms;
// A trip that takes longer may have held a pause or a sleep.
constexpr Nanos kSuspectTrip = 300ms;

}  // namespace

void ClockSampler::begin_burst(Effort effort, size_t guests) {
  const int share = kPingsOfAllGuests / static_cast<int>(std::max<size_t>(guests, 1));
  pings_left_ = clock_.is_exact()          ? 1
                : effort == Effort::kLeast ? kDefaultPings
                                           : std::clamp(share, kDefaultPings, kPrecisePings);
  effort_ = effort;
  began_ = continuous_now();
  answers_ = 0;
  prolonged_ = false;
  ping();
}

// Waking the agent is most of a trip. An agent that is told of the next ping spins until it comes, so only a
// user who asked for precision has that.
void ClockSampler::ping() {
  sent_ = link_.send_timed(wire::Ping{.number = ++number_,
                                      .more = effort_ == Effort::kPrecise && pings_left_ > 1,
                                      .wants_pair = clock_.wants_clock_pair()});
}

void ClockSampler::repeat_ping_from_before(Nanos time) {
  if (in_burst() && sent_.time < time) link_.send(wire::Ping{number_});
}

bool ClockSampler::has_enough(Nanos trip, Nanos arrival) const {
  const Nanos longest = effort_ == Effort::kLeast ? kLongestDefaultBurst : kLongestBurst;
  return (effort_ == Effort::kLeast && trip < kQuickTrip) ||
         (answers_ >= kFewestPingsWhenSlow && arrival - began_ > longest);
}

bool ClockSampler::on_pong(const wire::Pong& pong, Nanos arrival) {
  if (!in_burst() || pong.number != number_) return false;
  clock_.add(sent_, pong, arrival);
  ++answers_;
  const Nanos trip = arrival - sent_.time;
  pings_left_ = has_enough(trip, arrival) ? 0 : pings_left_ - 1;
  // A trip that held a break cannot show where the clock is now. Without one more, the map would smear the
  // break over everything since the last burst.
  if (trip > kSuspectTrip && !std::exchange(prolonged_, true)) pings_left_ = std::max(pings_left_, 1);
  if (in_burst()) {
    ping();
    return false;
  }
  clock_.end_round();
  return true;
}

}  // namespace hvtrace
