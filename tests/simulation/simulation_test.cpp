#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "record/markers.hpp"
#include "simulation/world.hpp"

namespace hvtrace::test {
namespace {

// Checks each record against the truth as it is emitted.
struct Judge final : Consumer {
  void consume(std::span<const Event> events) override {
    for (const Event& event : events) {
      out_of_order += event.time < std::exchange(last, event.time) ? 1 : 0;
      check(event);
    }
  }
  void consume_side(std::span<const Event> events) override {
    side += events.size();
    for (const Event& event : events) check(event);
  }

  void check(const Event& event) {
    const Schema& schema = catalog().schema(event.schema);
    if (is_marker(schema)) {
      markers[schema.name] += schema.find("count") ? event.payload[0] : 1;
      return;
    }
    const bool span = schema.kind == EventKind::kSpan;
    const Word serial = event.payload[span ? 1 : 0];
    const Truth truth = world->truths().at(serial);
    seen.resize(world->truths().size());
    duplicates += seen[serial] ? 1 : 0;
    seen[serial] = true;
    const SourceInfo& source = catalog().source_of(event.lane);
    ++written[source.id];
    errors[source.name].push_back(event.error);
    const Nanos off = std::max(std::chrono::abs(event.time - truth.start),
                               span ? std::chrono::abs(event.time + event.duration() - truth.end) : 0ns);
    misses[source.name].push_back(off);
    if (off > event.error && dishonest.empty()) {
      dishonest = source.name + " at " + std::to_string(truth.start.count()) + " is off by " +
                  std::to_string(off.count()) + " with a bound of " + std::to_string(event.error.count());
    }
  }

  void run(const WorldOptions& options) {
    SCOPED_TRACE("seed " + std::to_string(options.seed));
    World simulated(options, *this);
    world = &simulated;
    simulated.run();
    EXPECT_EQ(out_of_order, 0);
    EXPECT_EQ(duplicates, 0);
    EXPECT_EQ(dishonest, "");
    Ledger total;
    for (const SourceInfo& source : catalog().sources()) {
      const Ledger& ledger = catalog().status(source.id).ledger;
      EXPECT_EQ(ledger.produced, simulated.produced(source.id)) << source.name;
      EXPECT_EQ(ledger.written, written[source.id]) << source.name;
      EXPECT_EQ(ledger.in_flight(), 0U) << source.name;
      EXPECT_EQ(ledger.malformed, 0U) << source.name;
      total.lost += ledger.lost;
      total.late += ledger.late;
      total.dropped_late += ledger.dropped_late;
    }
    EXPECT_EQ(markers["lost"], total.lost);
    EXPECT_EQ(markers["late"], total.late);
    EXPECT_EQ(markers["retrograde"], 0U);
    EXPECT_EQ(options.merge.drop_late ? total.dropped_late : side, total.late);
    EXPECT_EQ(catalog().status(SourceId{0}).ledger.late, 0U)
        << "a source that always answers was passed over";
  }

  const World* world = nullptr;
  Nanos last = -kNever;
  int out_of_order = 0;
  int duplicates = 0;
  uint64_t side = 0;
  std::string dishonest;
  std::vector<bool> seen;
  std::map<SourceId, uint64_t> written;
  std::map<std::string, uint64_t> markers;
  std::map<std::string, std::vector<Nanos>> errors;
  std::map<std::string, std::vector<Nanos>> misses;
};

Nanos median(std::vector<Nanos> values) {
  std::sort(values.begin(), values.end());
  return values.at(values.size() / 2);
}

// HVTRACE_SEEDS=5000 runs a longer search.
uint64_t seed_count() {
  const char* wanted = std::getenv("HVTRACE_SEEDS");
  return wanted != nullptr ? std::stoull(wanted) : 60;
}

void run_troubled_worlds(const MergeOptions& merge) {
  std::map<std::string, uint64_t> markers;
  for (uint64_t seed = 1; seed <= seed_count(); ++seed) {
    Judge judge;
    judge.run({.seed = seed, .merge = merge});
    for (const auto& [name, count] : judge.markers) markers[name] += count;
  }
  for (const char* trouble : {"lost", "late", "stalled", "clock_break"})
    EXPECT_GT(markers[trouble], 0U) << trouble;
}

TEST(Simulation, HoldsOnTheContinuousClock) { run_troubled_worlds({}); }
TEST(Simulation, HoldsOnTheAbsoluteClock) { run_troubled_worlds({.absolute_clock = true}); }
TEST(Simulation, HoldsWhenLateRecordsAreDropped) {
  run_troubled_worlds({.drop_late = true, .max_delay = 500ms});
}

TEST(Simulation, CalmWorldsHaveNoMarkersAndTightBounds) {
  for (uint64_t seed = 1; seed <= (seed_count() + 2) / 3; ++seed) {
    Judge judge;
    judge.run({.seed = seed, .troubles = false});
    for (const auto& [name, count] : judge.markers) EXPECT_EQ(count, 0U) << name << ", seed " << seed;
    EXPECT_EQ(median(judge.errors["exact"]), 0ns);
    EXPECT_LT(median(judge.errors["absolute"]), 200ns);
    EXPECT_LT(median(judge.errors["device"]), 130us);
    // Round trips take up to 840 us, nearly all of it one way.
    EXPECT_LT(median(judge.errors["guest"]), 400us);
    EXPECT_LT(median(judge.misses["guest"]), 220us);
  }
}

TEST(Simulation, HoldsPastTheEndOfTheClockMapsHistory) {
  Judge judge;
  judge.run({.seed = 3, .length = 120s});
}

}  // namespace
}  // namespace hvtrace::test
