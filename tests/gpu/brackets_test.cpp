// Clock samples from submissions and completions, against clocks whose truth is known.
#include "common/brackets.hpp"

#include <gtest/gtest.h>

#include <random>

namespace hvtrace::coproc {
namespace {

using namespace std::chrono_literals;

TEST(Brackets, EverySampleHoldsTheTruthWhateverTheDriftAndTheDelays) {
  for (uint64_t seed = 1; seed <= 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const auto up_to = [&](MachineTime most) {
      return MachineTime{random() % static_cast<uint64_t>(most.count())};
    };
    const double rate = 1 + (static_cast<double>(random() % 1400) - 700) / 1e6;
    const MachineTime offset = up_to(2ms) - 1ms;
    constexpr MachineTime kOrigin = 1000s;
    const auto on_device = [&](MachineTime time) {
      return DeviceTime{static_cast<uint64_t>(
          (kOrigin + offset + std::chrono::round<MachineTime>((time - kOrigin) * rate)).count())};
    };
    Brackets brackets(seed % 2 == 0 ? Brackets::Guess::kMiddle : Brackets::Guess::kAsGiven);
    MachineTime now = kOrigin;
    for (int round = 0; round < 10; ++round) {
      DeviceTime newest{};
      for (uint64_t left = 1 + random() % 30; left > 0; --left) {
        now += up_to(1ms);
        const MachineTime start = now + 10ns + up_to(random() % 3 == 0 ? 10us : 20ms);
        const MachineTime end = start + up_to(5ms);
        brackets.add(now, on_device(start), on_device(end),
                     end + 10ns + up_to(random() % 3 == 0 ? 10us : 50ms));
        newest = std::max(newest, on_device(end));
      }
      const std::vector<ClockSample> samples = brackets.take_samples();
      ASSERT_GT(samples.back().time, newest);
      for (const ClockSample& sample : samples) {
        ASSERT_LE(on_device(sample.before), sample.time);
        ASSERT_GE(on_device(sample.after), sample.time);
      }
    }
  }
}

TEST(Brackets, AQuickStartAndAQuickSightBoundAllTheCommandsBetween) {
  Brackets brackets(Brackets::Guess::kAsGiven);
  for (uint64_t i = 0; i < 50; ++i)
    brackets.add(1s, DeviceTime{1'000'005'000 + i * 1'000'000}, DeviceTime{1'001'005'000 + i * 1'000'000},
                 1050010us);
  for (const ClockSample& sample : brackets.take_samples()) {
    EXPECT_LT(sample.after - sample.before, 100us);
    EXPECT_EQ((sample.before + sample.after).count() / 2, raw(sample.time));
  }
}

}  // namespace
}  // namespace hvtrace::coproc
