// How a source describes its clock, and what is measured of it.
#pragma once

#include "base/units.hpp"

namespace hvtrace {

enum class ClockOwner : uint8_t {
  kMachine,  // CLOCK_BOOTTIME if continuous, CLOCK_MONOTONIC if not.
  kSource,
  kLast = kSource,
};

// `ticks` in every `seconds`.
struct Rate {
  uint64_t ticks = 1'000'000'000;
  uint64_t seconds = 1;

  // From one tick in 1,000 s to 1 THz; the limit on `seconds` keeps products within 128 bits.
  bool valid() const {
    return seconds >= 1 && seconds <= UINT32_MAX && Int128{ticks} * 1000 >= seconds &&
           ticks <= Int128{seconds} * 1'000'000'000'000;
  }
  Int128 ticks_in(Nanos time) const {
    return Int128{time.count()} * ticks / (Int128{seconds} * 1'000'000'000);
  }

  bool operator==(const Rate&) const = default;
  static void members(auto& self, auto&& visit) { visit(self.ticks, self.seconds); }
};

// A crystal's 250 ppm at worst, plus the 500 ppm by which NTP may slew the clock that it is compared with.
inline constexpr uint32_t kDefaultMaxDriftPpm = 750;
inline constexpr uint32_t kMaxDriftPpm = 200'000;

struct ClockSpec {
  ClockOwner owner = ClockOwner::kMachine;
  bool continuous = true;  // Runs on while the machine sleeps.
  Rate rate{};
  uint32_t bits = 64;
  uint32_t max_drift_ppm = kDefaultMaxDriftPpm;

  // Whether its readings need no map to be the machine's time.
  bool is_machine_time() const { return owner == ClockOwner::kMachine && continuous; }
  bool valid() const { return rate.valid() && bits >= 8 && bits <= 64 && max_drift_ppm <= kMaxDriftPpm; }

  bool operator==(const ClockSpec&) const = default;
  static void members(auto& self, auto&& visit) {
    visit(self.owner, self.continuous, self.rate, self.bits, self.max_drift_ppm);
  }
};

// "Their clock read `reading` at some moment between my `before` and my `after`."
// A side that is not known is -kNever or kNever.
struct ClockSample {
  Nanos before = -kNever;
  Ticks reading{};
  Nanos after = kNever;
  bool restarted = false;  // The first sample since the counter began anew.

  static void members(auto& self, auto&& visit) {
    visit(self.before, self.reading, self.after, self.restarted);
  }
};

}  // namespace hvtrace
