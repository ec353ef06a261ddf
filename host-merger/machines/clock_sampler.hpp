// Bursts of pings to a guest's agent: how many to send, and when a burst is over.
#pragma once

#include "machines/agent_link.hpp"
#include "machines/guest_clock.hpp"

namespace hvtrace {

// Each ping wakes the guest, so a burst has no more of them than its bounds need. One ping is out at a time,
// and the samples of a burst go to the clock map together.
class ClockSampler {
 public:
  enum class Effort : uint8_t {
    kLeast,    // Enough for the default bound.
    kFirst,    // Many, since there are no earlier samples to build on.
    kPrecise,  // As many, and the agent stays awake between them.
  };

  ClockSampler(AgentLink& link, GuestClock& clock) : link_(link), clock_(clock) {}

  bool in_burst() const { return pings_left_ > 0; }
  // Replaces a burst that is under way. `guests` is how many are attached, and share the host's one thread.
  void begin_burst(Effort effort, size_t guests);
  // Returns whether this answer ended the burst.
  bool on_pong(const wire::Pong& pong, Nanos arrival);
  // Sends the open ping again if it left before `time`. An answer to either sending is taken.
  void repeat_ping_from_before(Nanos time);

 private:
  void ping();
  bool has_enough(Nanos trip, Nanos arrival) const;

  AgentLink& link_;
  GuestClock& clock_;
  uint64_t number_ = 0;  // Of the latest ping.
  CycleReading sent_;
  Effort effort_ = Effort::kLeast;
  Nanos began_{};
  int answers_ = 0;
  int pings_left_ = 0;  // The open one included.
  bool prolonged_ = false;
};

}  // namespace hvtrace
