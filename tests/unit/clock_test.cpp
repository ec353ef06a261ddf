#include <gtest/gtest.h>

#include <random>

#include "clock/clock_map.hpp"
#include "clock/tick_extender.hpp"

namespace hvtrace {
namespace {

// Their clock reads `reading` at `time`, give or take 10 us.
std::vector<ClockBreak> sample(ClockMap& map, Nanos time, Nanos reading) {
  return map.add_round(std::array{ClockSample{time - 10us, as_ticks(reading), time + 10us},
                                  ClockSample{time + 40us, as_ticks(reading + 50us), time + 60us}});
}

void expect_near(const Estimate& estimate, Nanos truth, Nanos guess_within, Nanos bound_within) {
  EXPECT_LE(estimate.earliest, truth);
  EXPECT_GE(estimate.latest, truth);
  EXPECT_LE(std::chrono::abs(estimate.time - truth), guess_within);
  EXPECT_LE(estimate.error(), bound_within);
}

TEST(ClockMap, FollowsDriftAndNeverChangesOrDecreases) {
  ClockMap map({});
  const auto reading_at = [](Nanos time) { return 5h + time + time / 5000; };
  std::vector<Nanos> first_answers;
  for (Nanos time = 1s; time <= 5s; time += 100ms) {
    EXPECT_TRUE(sample(map, time, reading_at(time)).empty());
    first_answers.push_back(map.convert(as_ticks(reading_at(time - 50ms))).time);
  }
  for (size_t i = 0; i < first_answers.size(); ++i) {
    EXPECT_EQ(map.convert(as_ticks(reading_at(950ms + 100ms * static_cast<int>(i)))).time, first_answers[i]);
  }
  EXPECT_TRUE(std::is_sorted(first_answers.begin(), first_answers.end()));
  expect_near(map.convert(as_ticks(reading_at(4550ms))), 4550ms, 2us, 62us);
  EXPECT_NEAR(static_cast<double>(map.drift_ppb()), 200'000, 12'000);
}

TEST(ClockMap, PrefersTightSamples) {
  ClockMap map({});
  for (const Nanos time : {1000ms, 1100ms}) {
    map.add_round(std::array{ClockSample{time - 9ms, as_ticks(time - 1ms), time - 900us},
                             ClockSample{time - 1us, as_ticks(time), time + 1us}});
  }
  expect_near(map.convert(as_ticks(1099ms)), 1099ms, 1us, 160us);
}

TEST(ClockMap, KeepsEveryNanosecondOfAnEpochSizedClock) {
  ClockMap map({.max_drift_ppm = 0});
  const Nanos epoch{1'700'000'000'123'456'789};
  for (const Nanos time : {1s, 2s})
    map.add_round(std::array{ClockSample{time, as_ticks(epoch + time), time}});
  EXPECT_EQ(map.convert(as_ticks(epoch + 1500ms + 1ns)).time - map.convert(as_ticks(epoch + 1500ms)).time,
            1ns);
  expect_near(map.convert(as_ticks(epoch + 1500ms)), 1500ms, 1ns, 6ns);
}

TEST(ClockMap, APieceConvertsAsTheMapDoes) {
  std::mt19937_64 random(1);
  size_t in_pieces = 0;
  for (const uint64_t rate : {32'768ULL, 19'200'000ULL, 1'000'000'000ULL, 2'999'999'999ULL}) {
    const ClockSpec spec{ClockOwner::kSource, true, {rate}};
    const auto some = [&](Nanos most) { return Nanos{random() % static_cast<uint64_t>(most.count())}; };
    const uint64_t first = random() >> 8;
    const auto reading_at = [&](Nanos own) { return first + static_cast<uint64_t>(spec.rate.ticks_in(own)); };
    ClockMap map(spec);
    Nanos own{};
    Nanos offset = 5s;
    for (int round = 0; round < 50; ++round) {
      if (round % 10 == 9) offset += round % 20 == 9 ? 1s : -20ms;
      std::vector<ClockSample> samples;
      for (uint64_t left = 1 + random() % 6; left > 0; --left) {
        own += 30ms + some(10ms);
        samples.push_back({own + offset - some(90us), Ticks{reading_at(own)}, own + offset + some(90us)});
      }
      if (round % 3 == 0) map.expect_steady();
      map.add_round(samples);
    }
    for (uint64_t reading = first; reading < reading_at(own + 1s);) {
      const std::optional<ClockMap::Piece> piece = map.piece_at(Ticks{reading});
      const uint64_t end = piece ? raw(piece->end()) : reading + rate / 100;
      ASSERT_GT(end, reading);
      for (const uint64_t inside : {reading, reading + random() % (end - reading), end - 1}) {
        if (!piece) break;
        const Estimate quick = piece->convert(Ticks{inside});
        const Estimate general = map.convert(Ticks{inside});
        ASSERT_EQ(std::tie(quick.time, quick.earliest, quick.latest),
                  std::tie(general.time, general.earliest, general.latest));
        ++in_pieces;
      }
      reading = end;
    }
  }
  EXPECT_GT(in_pieces, 1000U);
}

// Their clock changes its rate, or loses a little time, at most once in any two rounds.
TEST(ClockMap, SteadyBoundsAreNarrowAndCoverEveryCorrection) {
  std::mt19937_64 random(1);
  ClockMap map({});
  std::vector<Nanos> errors;
  std::vector<std::pair<Nanos, Ticks>> truths;
  Nanos own = 1h;
  int64_t ppm = 0;
  for (int step = 1; step <= 30'000; ++step) {
    const Nanos now = step * 1ms;
    own += 1ms + Nanos{ppm};
    if (step % 1000 == 1 + step / 1000 * 37 % 700) {
      if (random() % 3 == 0) {
        own -= Nanos{random() % 50'000};
      } else {
        ppm = static_cast<int64_t>(random() % 1001) - 500;
      }
    }
    truths.emplace_back(now, as_ticks(own));
    if (step % 100 != 0) continue;
    map.expect_steady();
    map.add_round(
        std::array{ClockSample{now - Nanos{random() % 300}, as_ticks(own), now + Nanos{random() % 300}}});
  }
  for (const auto& [time, reading] : truths) {
    const Estimate estimate = map.convert(reading);
    ASSERT_LE(estimate.earliest, time);
    ASSERT_GE(estimate.latest, time);
    errors.push_back(estimate.error());
  }
  std::ranges::sort(errors);
  EXPECT_LT(errors[errors.size() / 2], 2us);
}

TEST(ClockMap, APauseIsABreakThatIsNotSmearedAndThatTheBoundsCover) {
  ClockMap map({});
  sample(map, 1s, 1s);
  map.hint_stop(1040ms);
  const auto breaks = sample(map, 3100ms, 1100ms);
  ASSERT_EQ(breaks.size(), 1U);
  EXPECT_EQ(breaks[0].cause, ClockBreak::Cause::kStopped);
  EXPECT_NEAR(static_cast<double>(breaks[0].gap.count()), 2e9, 1e5);
  expect_near(map.convert(as_ticks(1030ms)), 1030ms, 20us, 2001ms);
  expect_near(map.convert(as_ticks(1050ms)), 3050ms, 20us, 2001ms);
  EXPECT_GE(map.convert(as_ticks(1030ms)).latest, 3030ms);
  sample(map, 3200ms, 1200ms);
  expect_near(map.convert(as_ticks(1150ms)), 3150ms, 20us, 70us);
}

TEST(ClockMap, RecordsOnBothSidesOfAJumpKeepTheirTimes) {
  ClockMap map({});
  sample(map, 1s, 1s);
  // A sleep of 2.6 s that the guest takes for 3.2 s.
  const auto breaks = map.add_round(std::array{ClockSample{1100ms, as_ticks(4400ms), 3800ms + 10us},
                                               ClockSample{3801ms - 10us, as_ticks(4401ms), 3801ms + 10us}});
  ASSERT_EQ(breaks.size(), 1U);
  EXPECT_EQ(breaks[0].cause, ClockBreak::Cause::kJumped);
  expect_near(map.convert(as_ticks(1050ms)), 1050ms, 20us, 2801ms);
  expect_near(map.convert(as_ticks(4350ms)), 3750ms, 20us, 2801ms);
}

TEST(ClockMap, OldReadingsStayWithinTheirBoundsOnceHistoryIsJoined) {
  ClockMap map({});
  for (int round = 10; round < 3000; ++round)
    sample(map, 100ms * round + (round > 500 ? 1s : 0s), 100ms * round);
  expect_near(map.convert(as_ticks(20s)), 20s, 1s, 2s);
  expect_near(map.convert(as_ticks(100s)), 101s, 1s, 2s);
}

TEST(ClockMap, OneSidedSamplesGiveNoLowerBound) {
  ClockMap map({}, 1s);
  map.add_round(std::array{ClockSample{.reading = as_ticks(1s), .after = 10s + 5ms},
                           ClockSample{.reading = as_ticks(2s), .after = 11s}});
  EXPECT_TRUE(map.one_sided());
  EXPECT_EQ(map.convert(as_ticks(1500ms)).earliest, 1s);
  expect_near(map.convert(as_ticks(1500ms)), 10'500ms, 1ms, 10s);
}

TEST(TickExtender, CountsWrapsThatPassInSilence) {
  TickExtender extender({.bits = 32});
  const Ticks first = extender.extend({0s, Ticks{100}, 0s}).reading;
  const uint64_t later = 100 + 10'000'000'000;
  EXPECT_EQ(raw(extender.extend(Ticks{later & UINT32_MAX}, 10s)) - raw(first), 10'000'000'000U);
}

TEST(TickExtender, ACounterThatGoesBackwardsHasRestarted) {
  TickExtender extender({});
  const ClockSample before = extender.extend({1s, as_ticks(50s), 1s});
  const ClockSample after = extender.extend({2s, as_ticks(1ms), 2s});
  EXPECT_TRUE(after.restarted);
  EXPECT_GT(after.reading, before.reading);
}

}  // namespace
}  // namespace hvtrace
