// Turns a counter that wraps or restarts into 64-bit ticks that do neither, at the source, where the time
// of each reading is still known. Clock maps see a restart as a jump.
#pragma once

#include <optional>

#include "clock/clock_spec.hpp"

namespace hvtrace {

// A reading is taken to be the one candidate in a window of one period around where the counter should be
// by now: 7/8 before, 1/8 after. So any number of wraps may pass in silence, but a reading must be handed
// over within 7/8 of a period, counting any time that the counter stood still since its last sample.
class TickExtender {
 public:
  explicit TickExtender(const ClockSpec& spec) : rate_(spec.rate), bits_(spec.bits) {}

  Ticks extend(Ticks reading, Nanos now);
  // Also notices a counter that has gone backwards, and takes that for a restart.
  ClockSample extend(ClockSample sample);
  // Readings from here on come from a counter that began anew.
  void restart() { restart_due_ = true; }

 private:
  struct Anchor {
    uint64_t ticks;
    Nanos time;
  };

  Rate rate_;
  uint32_t bits_;
  uint64_t offset_ = 0;
  std::optional<Anchor> anchor_;
  std::optional<ClockSample> newest_;
  bool restart_due_ = false;
  bool restart_unreported_ = false;
};

}  // namespace hvtrace
