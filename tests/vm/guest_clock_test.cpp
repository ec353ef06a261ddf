// Which of an agent's answers count as exact samples, and what those rule out.
#include "machines/guest_clock.hpp"

#include <gtest/gtest.h>

#include "support/trace.hpp"

namespace hvtrace::test {
namespace {

// Returns the bound that a guest gets from one trip of 2 ms, in which ptp_kvm's reading is off by `skew`.
Nanos bound_with_pair(bool emulated, Nanos skew) {
  Trace trace;
  MergeEngine engine({}, trace, HostTime{});
  engine.add_machine("host");
  const MachineId machine = engine.add_machine("g");
  engine.map_vcpu(machine, 0, Tid{10}, emulated);
  const ClockFacts facts;
  GuestClock clock(engine, machine, facts, true);
  EXPECT_EQ(clock.wants_clock_pair(), !emulated);

  const Nanos own = 1h;
  const Nanos truth = continuous_now();
  const Nanos wall = truth + WallOffset::now().least + skew;
  clock.add(
      {.time = truth - 1500us},
      {.received = own - 10us, .answered = {.time = own + 10us}, .pair = {wall, own - 50ns, own + 50ns}},
      truth + 500us);
  clock.end_round();
  const Estimate estimate = engine.clock_map(clock.id())->convert(as_ticks(own - 1us));
  EXPECT_GE(estimate.latest, truth - 1us);
  return estimate.latest - truth;
}

TEST(ClockPairs, CountOnlyInsideTheirRoundTripAndFromOurOwnKvm) {
  EXPECT_LT(bound_with_pair(false, 1us), 100us);
  EXPECT_GT(bound_with_pair(true, 1us), 400us);
  for (const Nanos skew : {Nanos{-2ms}, Nanos{1ms}, -kNever}) EXPECT_GT(bound_with_pair(false, skew), 400us);
}

// Counts the breaks of a guest whose vCPUs did not run for most of a second, while its clock lost `lost`.
size_t breaks_after_a_rest(Nanos lost) {
  Trace trace;
  MergeEngine engine({}, trace, HostTime{});
  engine.add_machine("host");
  const MachineId machine = engine.add_machine("g");
  engine.map_vcpu(machine, 0, Tid{10}, false);
  const Nanos first = continuous_now() - 1s;
  const ClockFacts facts{.find_standstill = [&](Nanos) { return first + 100ms; }};
  GuestClock clock(engine, machine, facts, true);
  engine.add_source({{}, machine, "agent"}, clock.id(), 0ns);

  const auto answer = [&](Nanos sent, Nanos truth, Nanos own) {
    const wire::ClockPair pair{truth + WallOffset::now().least, own - 50ns, own + 50ns};
    clock.add({.time = sent}, {.received = own - 10us, .answered = {.time = own + 10us}, .pair = pair},
              truth + 1ms);
    clock.end_round();
    EXPECT_TRUE(clock.is_exact());
  };
  answer(first - 1ms, first, 1h);
  answer(first + 110ms, first + 900ms, 1h + 900ms - lost);
  engine.finish({first + 1s});
  return trace.find("hvtrace:clock_break").size();
}

TEST(GuestClock, ThatRanOnWhileItsVcpusWereStarvedHasNoBreak) {
  EXPECT_EQ(breaks_after_a_rest(0ns), 0U);
  EXPECT_EQ(breaks_after_a_rest(500us), 1U);
  EXPECT_EQ(breaks_after_a_rest(700ms), 1U);
}

}  // namespace
}  // namespace hvtrace::test
