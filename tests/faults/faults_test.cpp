// Kills, stops and starves the service, the keeper, the agent and programs at random. Afterwards every file
// must open, and every ledger must agree with the writers' own counts or say that it cannot know.
//
//   HVTRACE_FAULT_SEED=N     runs that seed alone. It gives the same faults, though not the same races.
//   HVTRACE_FAULT_TRIALS=N   runs so many, from that seed or from 1.
#include <gmock/gmock.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "faults/trial.hpp"

namespace hvtrace::test {
namespace {

constexpr uint32_t kTrials = 200;

std::optional<uint32_t> setting(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? std::nullopt : std::optional(parse_integer<uint32_t>(text).value());
}

TEST(Faults, EveryFileOpensAndEveryLedgerIsTrueOrSaysThatItCannotKnow) {
  const std::optional<uint32_t> chosen = setting("HVTRACE_FAULT_SEED");
  const uint32_t first = chosen.value_or(1);
  const uint32_t trials = setting("HVTRACE_FAULT_TRIALS").value_or(chosen ? 1 : kTrials);
  Verdict all;
  for (uint32_t seed = first; seed < first + trials; ++seed) {
    std::printf("seed %u: ", seed);
    std::fflush(stdout);
    const Plan plan = plan_for(seed);
    Trial trial(plan);
    Verdict verdict;
    try {
      verdict = judge(trial.run());
    } catch (const Error& error) {
      verdict.faults = error.what() + std::string("\n");
    }
    std::printf("%zu ledgers agree, %zu cannot know\n", verdict.agreed, verdict.unknown);
    all.agreed += verdict.agreed;
    all.unknown += verdict.unknown;
    if (verdict.faults.empty()) continue;
    ADD_FAILURE() << verdict.faults << plan.describe() << trial.log() << "HVTRACE_FAULT_SEED=" << seed
                  << " replays it.";
  }
  std::printf("%u trials: %zu ledgers agree, %zu cannot know\n", trials, all.agreed, all.unknown);
}

// The stopped agent holds the horizon, so the host's program ends long before its records are written.
TEST(Faults, ARotatedFileDoesNotCountAProgramWhoseRecordsAreStillOnTheirWay) {
  Trial trial({.options = {"--rotate", "200ms", "--max-delay", "10s"},
               .programs = {{}, {.in_guest = true}},
               .steps = {{0ms, Deed::kStop, Party::kAgent},
                         {600ms, Deed::kEnd, Party::kProgram},
                         {1500ms, Deed::kContinue, Party::kAgent}}});
  EXPECT_EQ(judge(trial.run()).faults, "");
}

// The stream to the stopped keeper is full, so it breaks off between some records and their ledger.
TEST(Faults, AStreamThatBreaksOffLeavesALedgerOfTheRecordsThatCame) {
  Trial trial({.programs = {{.burst = 400, .padding = 3000}, {.in_guest = true}},
               .steps = {{0ms, Deed::kStop, Party::kKeeper},
                         {1000ms, Deed::kKill, Party::kService},
                         {1100ms, Deed::kContinue, Party::kKeeper}}});
  EXPECT_EQ(judge(trial.run()).faults, "");
}

TEST(Faults, TheSeedsDoEachHarmToEachParty) {
  for (const Party party : {Party::kService, Party::kKeeper, Party::kAgent, Party::kProgram}) {
    for (const Deed deed : {Deed::kKill, Deed::kStop, Deed::kStarve}) {
      int plans = 0;
      for (uint32_t seed = 1; seed <= kTrials; ++seed) plans += plan_for(seed).has(deed, party) ? 1 : 0;
      EXPECT_GE(plans, 10) << int{raw(party)} << " " << int{raw(deed)};
    }
  }
}

// Each kind of lie is told about a real trial, in which the host's program was killed.
TEST(Faults, TheJudgeFindsEachKindOfLie) {
  Trial trial({.programs = {{}, {.in_guest = true}},
               .steps = {{100ms, Deed::kKill, Party::kProgram}, {200ms, Deed::kEnd, Party::kProgram, 1}}});
  const Evidence honest = trial.run();
  ASSERT_EQ(judge(honest).faults, "");
  ASSERT_EQ(judge(honest).agreed, 2U);
  const Pid killed = honest.truths.front().pid;
  const auto expect_found = [&](const std::string& fault, const std::function<void(Evidence&, Claim&)>& lie) {
    Evidence evidence = honest;
    std::vector<Claim>& claims = evidence.series.front().claims;
    lie(evidence,
        *std::find_if(claims.begin(), claims.end(), [&](const Claim& claim) { return claim.pid == killed; }));
    EXPECT_THAT(judge(evidence).faults, testing::HasSubstr(fault));
  };
  expect_found("says that it produced",
               [](Evidence& all, Claim& claim) { all.truths[0].at_least = *claim.produced + 1; });
  expect_found("accounts for",
               [](Evidence& all, Claim& claim) { all.truths[0].at_most = *claim.produced - 1; });
  expect_found("does not balance", [](Evidence&, Claim& claim) { ++*claim.produced; });
  expect_found("where the file has",
               [&](Evidence& all, Claim&) { all.series[0].numbers[killed].pop_back(); });
  expect_found("there twice", [&](Evidence& all, Claim&) { all.series.push_back(all.series[0]); });
  expect_found("books as evicted", [](Evidence& all, Claim& claim) {
    ++claim.evicted;
    ++claim.missing;
    all.truths[0].at_least = all.truths[0].at_most = ++*claim.produced;
  });
  expect_found("nothing was killed", [](Evidence&, Claim& claim) { claim.produced.reset(); });
  expect_found("claims to know its total", [](Evidence& all, Claim&) {
    all.excuses.service_killed = true;
    all.truths.push_back({Pid{1}, false, 5, 5});
  });
  expect_found("left no file", [](Evidence& all, Claim&) { all.series.clear(); });

  const std::string path = trial.folder() / "trace.hvt";
  std::filesystem::resize_file(path, std::filesystem::file_size(path) - 1);
  expect_found("it is cut short", [&](Evidence& all, Claim&) { all.series = {read_trace(path)}; });
  write_file(path, "something else");
  expect_found("does not open", [&](Evidence& all, Claim&) { all.series = {read_trace(path)}; });
}

}  // namespace
}  // namespace hvtrace::test
