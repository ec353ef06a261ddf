// Makes one rising line of a writer's readings, which may wrap, restart or step back. Each repair leaves a
// marker or a message.
#pragma once

#include <optional>
#include <string_view>

#include "import/input.hpp"

namespace hvtrace::import {

class Stage;

// Undoes the wrapping that --bits or --wrap describes. It takes readings in the file's order.
class Unwrapper {
 public:
  explicit Unwrapper(Stage& stage) : stage_(stage) {}

  // Empty if the reading is out of range.
  std::optional<Stamp> next(Int128 reading);
  // The counter has begun anew, so the next reading is no wrap.
  void restart() { last_.reset(); }

 private:
  Stage& stage_;
  std::optional<Int128> period_;  // 0 if it never wraps. The first reading settles it.
  std::optional<int64_t> last_;
  Int128 added_ = 0;  // To the latest reading that was in order.
};

// For a writer whose times should not go back. Each call gives the stamp at which to stage a record.
class WriterClock {
 public:
  explicit WriterClock(Stage& stage) : stage_(stage) {}

  // A small step back gets one retrograde marker, and the sort puts the records where they belong. After one
  // of over a second the clock has restarted: it goes on from its previous time, under a clock_break.
  Stamp in_order(LaneId lane, Stamp stamp);
  // For dates, which stay true after a step back of any size.
  Stamp sorted_in(LaneId lane, Stamp stamp);
  // The clock is known to be another from here on. `shift` is added to its stamps, or as much more as keeps
  // them after the earlier ones.
  Stamp after_break(LaneId lane, Stamp stamp, std::string_view cause, int64_t shift);

  // What is added to stamps now, and the stamp that was given last.
  int64_t shift() const { return shift_; }
  Stamp last() const { return last_; }

 private:
  Stamp shifted(Stamp stamp) const;

  Stage& stage_;
  Stamp last_{-kNever.count()};
  int64_t shift_ = 0;
};

}  // namespace hvtrace::import
