// Guests that are slow to start or to stop, or that refuse. The tests whose names begin with Patiently wait
// out a time limit, and are among the full tests.
#include "base/machine_clock.hpp"
#include "integration/service_fixture.hpp"

namespace hvtrace::test {
namespace {

// The parameter says whether the recording is a session of the service.
class SlowGuest : public ServiceTest, public testing::WithParamInterface<bool> {
 protected:
  // The guest `good` is always there beside the other.
  Finished record(const GuestConfig& other, const Words& options) {
    guests.emplace(std::vector<GuestConfig>{{.name = "good", .lanes = 1}});
    // On a thread of its own, like a machine of its own.
    sick.emplace(std::vector{other});
    serve();
    Words command = Words{"record", "--no-kernel"} + guests->options() + sick->options();
    if (!GetParam()) command.emplace_back("--standalone");
    return service->hvtrace(command + options);
  }
  void expect_all_counted(const Trace& trace) const {
    const Ledger& ledger = trace.status("good/sim").ledger;
    EXPECT_EQ(ledger.written + ledger.evicted, guests->sent("good"));
    EXPECT_TRUE(has_no_gap(trace.find("good/sim:tick")));
  }

  std::optional<SimulatedGuests> sick;
};

TEST_P(SlowGuest, OneThatNeverConfirmsIsAnErrorThatLeavesTheOthersTraceFromTheStart) {
  const Finished finished = record({"sick", Conduct::kNeverStarts}, {"-d", "2s"});
  EXPECT_EQ(finished.status, 1);
  EXPECT_THAT(finished.errors, ContainsRegex("sick: its agent did not confirm the start.*sick never joined"));
  const Trace trace = open("trace.hvt");
  expect_all_counted(trace);
  // The five seconds of waiting hold the whole recording.
  const std::vector<Record> ticks = trace.find("good/sim:tick");
  EXPECT_LE(ticks.back().time - ticks.front().time, 3s);
  EXPECT_GT(ticks.size(), 1900U);
  EXPECT_GT(trace.status("good/sim").ledger.evicted, 0U);
  EXPECT_EQ(trace.find("sick/hvtrace:stalled").back().texts.at("cause"), "it has not begun to record");
}

TEST_P(SlowGuest, AllMachinesShareTheWindowAfterASlowStart) {
  const Finished finished =
      record({.name = "sick", .conduct = Conduct::kStartsSlowly, .delay = 2500ms}, {"-d", "1s"});
  EXPECT_EQ(finished.status, 0) << finished.errors;
  EXPECT_THAT(finished.errors, Not(HasSubstr("joined")));
  const Trace trace = open("trace.hvt");
  expect_all_counted(trace);
  EXPECT_GT(trace.status("good/sim").ledger.evicted, 2000U);
  const Nanos start = trace.catalog.trace().start;
  EXPECT_GE(trace.records.front().time, start);
  for (const std::string machine : {"good", "sick"}) {
    const std::vector<Record> ticks = trace.find(machine + "/sim:tick");
    ASSERT_GT(ticks.size(), 900U) << machine;
    EXPECT_LT(ticks.front().time - start, 10ms) << machine;
    EXPECT_EQ(trace.find(machine + "/hvtrace:attach").size(), 1U);
  }
}

TEST_P(SlowGuest, ARefusalLeavesATraceUnlessAnOptionSinglesTheGuestOut) {
  const Finished finished = record({"sick", Conduct::kRefuses}, {"-d", "300ms"});
  EXPECT_EQ(finished.status, 1);
  EXPECT_THAT(finished.errors, HasSubstr("sick: no, thank you. sick never joined"));
  const Trace trace = open("trace.hvt");
  expect_all_counted(trace);
  EXPECT_EQ(trace.find("sick/hvtrace:stalled").back().texts.at("cause"), "it refused to record");

  EXPECT_THAT(fail(Words{"record", "-o", "never.hvt", "-e", "sick/sim:typo"} + sick->options()),
              HasSubstr("sick: no, thank you"));
  EXPECT_EQ(read_file(path("never.hvt")), std::nullopt);
}

TEST_P(SlowGuest, PatientlyOneThatConfirmsLateJoins) {
  const Finished finished =
      record({.name = "sick", .conduct = Conduct::kStartsLate, .delay = 6s}, {"-d", "10s"});
  EXPECT_EQ(finished.status, 0) << finished.errors;
  EXPECT_THAT(finished.errors, ContainsRegex("sick joined [0-9.]+ s after the start"));
  const Trace trace = open("trace.hvt");
  expect_all_counted(trace);
  EXPECT_EQ(trace.find("sick/sim:tick").size(), sick->sent("sick"));
  EXPECT_GT(trace.find("sick/sim:tick").at(0).time - trace.find("good/sim:tick").at(0).time, 4s);
}

// Release 1.0 failed for a guest that was not timed within five seconds.
TEST_P(SlowGuest, PatientlyOneThatIsFrozenAtFirstJoinsAndIsStillAnError) {
  const Finished finished = record({.name = "sick", .conduct = Conduct::kFrozen, .delay = 7s}, {"-d", "12s"});
  EXPECT_EQ(finished.status, 1);
  EXPECT_THAT(finished.errors,
              ContainsRegex("sick: no agent answered.*sick joined [0-9.]+ s after the start"));
  const Trace trace = open("trace.hvt");
  expect_all_counted(trace);
  EXPECT_THAT(trace.find("sick/sim:tick"), Not(IsEmpty()));
}

TEST_P(SlowGuest, PatientlyTheCommandRunsWithoutOneThatStaysFrozen) {
  const Finished finished = record({.name = "sick", .conduct = Conduct::kFrozen, .delay = 1h},
                                   Words{"-d", "4s", "--"} + app("steady", 100));
  EXPECT_EQ(finished.status, 1);
  EXPECT_THAT(finished.errors, ContainsRegex("sick: no agent answered.*sick never joined"));
  EXPECT_EQ(open("trace.hvt").find("app:tick").size(), 100U);
}

TEST_P(SlowGuest, PatientlyOneThatShowsProgressIsWaitedFor) {
  const Finished finished =
      record({.name = "sick", .conduct = Conduct::kStartsSlowly, .delay = 18s}, {"-d", "1s"});
  EXPECT_EQ(finished.status, 0) << finished.errors;
  const Trace trace = open("trace.hvt");
  EXPECT_GT(trace.find("sick/sim:tick").size(), 900U);
  EXPECT_GT(trace.status("sick/sim").ledger.evicted, 17'000U);
}

TEST_P(SlowGuest, PatientlyOneThatHasDeliveredAllNeedNotFinishItsStop) {
  const Finished finished = record({"sick", Conduct::kNeverFinishes}, {"-d", "300ms"});
  EXPECT_EQ(finished.status, 0) << finished.errors;
  const Trace trace = open("trace.hvt");
  EXPECT_EQ(trace.status("sick/agent").ending, Ending::kStopped);
  EXPECT_THAT(trace.find("sick/hvtrace:detach"), IsEmpty());
  EXPECT_EQ(trace.status("sick/sim").ledger.produced, sick->sent("sick"));
}

INSTANTIATE_TEST_SUITE_P(Record, SlowGuest, testing::Bool(),
                         [](const auto& test) { return test.param ? "InTheService" : "Standalone"; });

TEST_F(ServiceTest, AGuestOfItsOwnThatRefusesFailsNoSession) {
  guests.emplace(std::vector<GuestConfig>{{.name = "good"}, {"bad", Conduct::kRefuses}});
  serve(guests->options());
  EXPECT_THAT(succeed(Words{"record", "--no-kernel", "--"} + app("steady", 100)),
              HasSubstr("warning: bad: no, thank you"));
  const Trace trace = open("trace.hvt");
  EXPECT_EQ(trace.find("app:tick").size(), 100U);
  EXPECT_THAT(trace.find("good/sim:tick"), Not(IsEmpty()));
}

TEST_F(ServiceTest, AGuestThatConfirmsAgainAndAgainFillsNoLog) {
  guests.emplace(std::vector<GuestConfig>{{"bad", Conduct::kRepeatsStarted}});
  serve();
  const std::string said =
      succeed(Words{"record", "--standalone", "--no-kernel", "-d", "500ms"} + guests->options());
  EXPECT_THAT(said, Not(HasSubstr("news")));
  EXPECT_THAT(open("trace.hvt").find("bad/sim:tick"), Not(IsEmpty()));
}

// It sends tens of thousands of greetings in a second, and the host says hello a few times.
TEST_F(ServiceTest, AGuestThatGreetsAsEverNewAgentsGetsOneSourceForEachHello) {
  guests.emplace(std::vector<GuestConfig>{{"bad", Conduct::kChangesId}});
  serve();
  const Nanos began = absolute_now();
  service->hvtrace(Words{"record", "--standalone", "--no-kernel", "-d", "500ms"} + guests->options());
  const auto most_hellos = static_cast<size_t>((absolute_now() - began) / 100ms);
  const Trace trace = open("trace.hvt");
  EXPECT_THAT(trace.find("bad/hvtrace:attach"), Not(IsEmpty()));
  EXPECT_LE(trace.catalog.sources().size(), most_hellos);
}

}  // namespace
}  // namespace hvtrace::test
