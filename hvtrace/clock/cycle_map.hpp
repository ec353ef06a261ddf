// Turns the cycle counter into its machine's continuous clock. docs/clocks.md has the method.
#pragma once

#include <optional>
#include <vector>

#include "clock/clock_spec.hpp"

namespace hvtrace {

// The kernel computes its clock from this counter, so the true map is a straight line but for a bend at each
// change of NTP's, and a step at each sleep. Samples are joined by chords. A bend between two shows as the
// distance of the second from where the rate so far would have put it, and the chord is no farther from the
// truth than that.
class CycleMap {
 public:
  // A stretch of readings that convert alike.
  struct Piece {
    static constexpr int kSlopeBits = 40;

    bool holds(Ticks reading) const { return raw(reading) - from < length; }
    Nanos at(Ticks reading) const {
      __extension__ using Wide = unsigned __int128;
      return time + Nanos{static_cast<int64_t>(Wide{raw(reading) - from} * slope >> kSlopeBits)};
    }

    uint64_t from = 0;
    uint64_t length = 0;
    Nanos time{};
    uint64_t slope = 0;
    Nanos error{};
  };

  // In the order taken, with both sides known. A reading below the last is a restart of the counter.
  void add(const ClockSample& sample);
  // The last reading that was sampled.
  Ticks frontier() const { return Ticks{last_ ? last_->cycles - offset_ : 0}; }
  // For a reading that was made before the last sample. One that cannot have been is put at kNever.
  Piece piece_at(Ticks reading) const;

 private:
  struct Knot {
    uint64_t cycles;  // With restarts taken out, as in pieces_.
    Nanos time;
    Nanos slack;
  };

  void add_chord(const Knot& to, Nanos error);
  void add_break(const Knot& to);
  void learn_rate(const Knot& to);
  void thin_out();

  std::vector<Piece> pieces_;
  std::optional<Knot> last_;
  uint64_t offset_ = 0;
  std::optional<uint64_t> former_offset_;  // Before the last restart.

  // The rate is measured from `older_`, which `newer_` replaces in its turn.
  Knot older_{};
  Knot newer_{};
  uint64_t slope_ = 0;
  int64_t doubt_ppb_ = 1'000'000'000;
  bool just_broke_ = false;
};

// A CycleMap of this machine. One thread.
class CycleClock {
 public:
  CycleClock();

  // Whether the kernel keeps its time with the counter, as of a second ago at most.
  bool usable();
  // Samples if some milliseconds have passed, as they have after any sleep. Returns whether it did.
  bool keep_up();
  void sample();
  const CycleMap& map() const { return map_; }

 private:
  CycleMap map_;
  Nanos sampled_at_{};
  Nanos checked_at_ = -kNever;
  bool usable_ = false;
};

}  // namespace hvtrace
