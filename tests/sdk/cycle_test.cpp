// The cycle counter's map, against a machine whose true times are known.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "clock/cycle_map.hpp"

namespace hvtrace {
namespace {

class Cycles : public testing::Test {
 protected:
  struct Reading {
    Ticks cycles;
    Nanos truth;
  };

  // The counter runs at 3 GHz.
  void run_for(Nanos time) {
    cycles += 3 * static_cast<uint64_t>(time.count());
    picoseconds += time.count() * (1'000'000 + slew_ppm) / 1000;
  }
  Nanos now() const { return Nanos{picoseconds / 1000}; }
  Nanos up_to(Nanos most) {
    return Nanos{static_cast<int64_t>(random() % static_cast<uint64_t>(most.count()))};
  }
  void write_for(Nanos time) {
    for (int i = 0; i < 4; ++i) {
      run_for(time / 4 + 1ns);
      readings.push_back({Ticks{cycles}, now()});
    }
  }
  void sample() {
    const Nanos before = now();
    run_for(up_to(50ns) + 1ns);
    const Ticks reading{cycles};
    run_for(up_to(50ns) + 1ns);
    map.add({before, reading, now()});
  }
  // Returns the bounds.
  std::vector<Nanos> check_readings() {
    std::vector<Nanos> bounds;
    for (const Reading& reading : std::exchange(readings, {})) {
      const CycleMap::Piece piece = map.piece_at(reading.cycles);
      EXPECT_LE(std::chrono::abs(piece.at(reading.cycles) - reading.truth).count(), piece.error.count())
          << reading.truth.count();
      bounds.push_back(piece.error);
    }
    return bounds;
  }
  void settle() {
    for (int i = 0; i < 60; ++i) {
      run_for(5ms);
      sample();
    }
  }

  std::mt19937_64 random{1};
  uint64_t cycles = 1'000'000'000'000;
  int64_t picoseconds = 50'000'000'000'000;
  int64_t slew_ppm = 0;
  std::vector<Reading> readings;
  CycleMap map;
};

TEST_F(Cycles, BoundsHoldAndStayTightWhileTheClockIsSlewed) {
  sample();
  std::vector<Nanos> bounds;
  for (int i = 0; i < 20'000 && !HasFailure(); ++i) {
    write_for(up_to(4ms));
    if (i % 200 == 100) slew_ppm = static_cast<int64_t>(random() % 1000) - 500;
    write_for(up_to(i % 1000 == 700 ? 1s : 4ms));
    sample();
    for (const Nanos bound : check_readings()) bounds.push_back(bound);
  }
  std::ranges::sort(bounds);
  EXPECT_LE(bounds[bounds.size() / 2], 256ns);
}

TEST_F(Cycles, AReadingThatWaitedLongIsStillWithinItsBound) {
  settle();
  for (int i = 0; i < 10'000; ++i) {
    if (i % 500 == 0) slew_ppm = static_cast<int64_t>(random() % 200) - 100;
    write_for(5ms);
    sample();
  }
  EXPECT_LT(check_readings().back(), 1us);
}

TEST_F(Cycles, ASleepWidensOnlyTheBoundsAroundIt) {
  for (const bool restarts : {false, true}) {
    settle();
    write_for(2ms);
    picoseconds += 3'000'000'000'000;
    if (restarts) cycles = 0;
    write_for(2ms);
    sample();
    check_readings();
    settle();
    write_for(2ms);
    sample();
    EXPECT_LE(check_readings().back(), 256ns);
  }
}

TEST_F(Cycles, AReadingFromTheFutureIsImpossible) {
  settle();
  const Ticks ahead{cycles + 3'000'000'000};
  EXPECT_EQ(map.piece_at(ahead).at(ahead), kNever);
}

}  // namespace
}  // namespace hvtrace
