// Tells apart the three reasons why a log's time steps back: a wrap, a restart, and two lines that an
// interrupt swapped.
#pragma once

#include <optional>

#include "clock/clock_spec.hpp"

namespace hvtrace::dsp {

class LogClock {
 public:
  struct Reading {
    Ticks ticks;  // With the wraps taken out.
    bool restarted;
  };

  LogClock(Rate rate, uint32_t bits) : rate_(rate), period_(Int128{1} << bits) {}
  LogClock(Rate rate, Nanos period) : rate_(rate), period_(rate.ticks_in(period)) {}

  // Lines in the order of their arrival.
  Reading read(Ticks printed, Nanos arrival);
  // A boot banner came after the last line.
  void note_boot() { booted_ = true; }

 private:
  struct Line {
    Int128 ticks;
    Nanos arrival;
  };

  bool begins_anew(Int128 printed, Nanos arrival) const;
  bool is_swap(Int128 printed, Int128 back, Nanos waited) const;

  Rate rate_;
  Int128 period_;
  std::optional<Line> newest_;
  bool booted_ = false;
};

}  // namespace hvtrace::dsp
