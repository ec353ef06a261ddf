// The walk, on traces whose truth is known.
#include <gmock/gmock.h>

#include "base/files.hpp"
#include "why/explain.hpp"
#include "why/print.hpp"
#include "why/story.hpp"

namespace hvtrace::test {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::Not;
using why::Kind;

class Walk : public testing::Test {
 protected:
  why::Explanation explain(const why::Question& question = {}) const {
    TraceFile file(path);
    why::Explanation answer = why::explain(why::Trace(file), question);
    for (const why::SlowSlice& slice : answer.slowest) expect_tiled(slice);
    return answer;
  }

  static void expect_tiled(const why::SlowSlice& slice) {
    Nanos reached = slice.start;
    for (const why::Step& step : slice.path) {
      ASSERT_EQ(step.start, reached);
      ASSERT_GT(step.duration, 0ns);
      ASSERT_EQ(step.via.size(), step.depth);
      reached += step.duration;
    }
    EXPECT_EQ(reached, slice.start + slice.duration);
  }

  // Typical queries, and among them one for each of these.
  void tell(const std::vector<std::pair<const char*, Nanos>>& slow, const StageOptions& options = {}) const {
    Story story(path, options);
    for (const auto& [episode, length] : slow) {
      story.add_typical_queries(20);
      story.add_query(episode, length);
    }
    story.add_typical_queries(20);
    story.finish();
  }

  static StageOptions with_clock_error(std::mt19937_64& random) {
    const Nanos bound{random() % static_cast<uint64_t>(Story::kLongestSkew.count())};
    return {bound, Nanos{random() % static_cast<uint64_t>(2 * bound.count() + 1)} - bound};
  }

  TempFolder folder;
  std::string path = folder / "t.hvt";
};

TEST_F(Walk, EachCauseIsNamedFirstWithItsTime) {
  std::mt19937_64 random(1);
  for (const Story::Episode& episode : Story::episodes()) {
    SCOPED_TRACE(episode.name);
    tell({{episode.name, 80ms}, {episode.name, 120ms}}, with_clock_error(random));
    const why::Explanation answer = explain();
    ASSERT_FALSE(answer.causes.empty());
    EXPECT_EQ(answer.slices, 62U);
    EXPECT_EQ(answer.ranking, why::Ranking::kBeyondTypical);
    EXPECT_EQ(answer.ranked, 2U);
    EXPECT_EQ(name_of(answer.causes[0].kind), name_of(episode.kind)) << to_text(answer);
    EXPECT_EQ(answer.causes[0].culprit, episode.culprit);
    EXPECT_LT(abs(answer.causes[0].time - 100ms), 1ms) << to_text(answer);
    EXPECT_THAT(answer.verdict, HasSubstr(episode.culprit));
    EXPECT_EQ(answer.typical.at(0).kind, Kind::kRunning);
  }
}

TEST_F(Walk, RandomQueriesAreTiledAndEveryPartHasItsTrueCause) {
  using Cause = std::pair<std::string_view, std::string>;
  for (uint64_t seed = 1; seed <= 150; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const StageOptions options = with_clock_error(random);
    Story story(path, options, seed);
    std::map<std::string, std::map<Cause, Nanos>> truths;  // By the query's text, which lists its episodes.
    for (int query = 0; query < 5; ++query) {
      story.add_typical_queries(6);
      std::vector<const Story::Episode*> episodes(1 + random() % 5);
      std::string sql = std::to_string(query);
      for (const Story::Episode*& episode : episodes) {
        episode = &Story::episodes()[random() % Story::episodes().size()];
        sql.append(" ").append(episode->name);
      }
      story.begin_query(sql);
      for (const Story::Episode* episode : episodes) {
        const Nanos length = 20ms + Nanos{random() % 60'000'000};
        story.play(*episode, length);
        truths[sql][{name_of(episode->kind), episode->culprit}] += length;
        // Longer than a thread looks around after a time-out.
        story.play(Story::episode("runs"), 11ms);
        truths[sql][{"running", "server 50"}] += 11ms;
      }
      story.end_query();
    }
    story.finish();

    const why::Explanation answer = explain();
    ASSERT_EQ(answer.slowest.size(), 5U);
    for (const why::SlowSlice& slice : answer.slowest) {
      const auto& sql = std::get<std::string>(slice.arguments.at(0).value);
      std::map<Cause, Nanos> errors = truths.at(sql);
      for (const why::Step& step : slice.path) errors[{name_of(step.kind), step.culprit}] -= step.duration;
      // Each episode changes machine a few times, and its records take time too.
      const Nanos allowed = std::count(sql.begin(), sql.end(), ' ') * (4 * options.bound + 300us);
      for (const auto& [cause, error] : errors)
        ASSERT_LE(abs(error), allowed) << sql << ": " << cause.first << " " << cause.second;
    }
    for (const why::Cause& cause : answer.causes) {
      ASSERT_THAT(cause.culprit,
                  Not(testing::AnyOf(HasSubstr("innocent"), HasSubstr("bystander"), HasSubstr("kernel"))));
    }
  }
}

TEST_F(Walk, RecordsThatMakeNoSenseStillGiveTiledPaths) {
  constexpr std::array kThreads{Stage::kIdle,         Stage::kServer,  Stage::kHolder, Stage::kKworker,
                                Stage::kBackend,      Stage::kDbMain,  Stage::kDbVcpu, Stage::kDbWorker,
                                Stage::kDbSecondVcpu, Stage::kWebMain, Stage::kWebVcpu};
  constexpr std::array kBare{Stage::kIrqExit,    Stage::kSoftirqExit, Stage::kEntry,    Stage::kReclaimBegin,
                             Stage::kReclaimEnd, Stage::kLocalSend,   Stage::kPageReady};
  for (uint64_t seed = 1; seed <= 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const auto below = [&](size_t limit) { return static_cast<uint32_t>(random() % limit); };
    Story story(path, with_clock_error(random), seed);
    Stage& stage = story.stage;
    for (int step = 0; step < 3000; ++step) {
      const Stage::Cpu cpu{static_cast<Stage::Machine>(below(3)), below(4) / 3};
      const uint32_t choice = below(100);
      stage.pass(Nanos{below(300'000)});
      if (step % 500 == 0) story.begin_query("?");
      if (step % 500 == 450 && step < 2500) story.end_query();
      if (choice < 35) {
        stage.switch_to(cpu, kThreads.at(below(kThreads.size())), static_cast<Stage::State>(below(3)));
      } else if (choice < 70) {
        stage.wake(cpu, kThreads.at(below(kThreads.size())), below(2), static_cast<WakeContext>(below(4)));
      } else if (choice < 78) {
        stage.block(cpu, below(2) == 0 ? Stage::kIssue : Stage::kComplete, below(4), 8 * below(3));
      } else if (choice < 86) {
        stage.record(cpu, below(2) == 0 ? Stage::kExit : Stage::kSoftirqEntry,
                     {std::array{1, 3, 4, 12, 40, 48}.at(below(6))});
      } else if (choice < 98) {
        stage.record(cpu, kBare.at(below(kBare.size())));
      } else if (choice < 99) {
        stage.fact(Fact::kQuota, {"/vms", 1, 2, random(), below(50)});
      } else {
        stage.fact(below(8) == 0 ? Fact::kPause : Fact::kResume, {"db"});
      }
    }
    story.finish();
    EXPECT_EQ(explain().slowest.size(), 5U);
    EXPECT_EQ(explain({.thread = "host/worker"}).slowest.size(), 1U);
    EXPECT_EQ(explain({.window = {100s, 100s + 500us}}).slowest.at(0).name.substr(0, 4), "vCPU");
  }
}

TEST_F(Walk, ALocksHolderIsOnTheWayToTheCulprit) {
  tell({{"lock", 100ms}});
  const why::Explanation answer = explain();
  EXPECT_EQ(answer.verdict, "Another thread, or its lock: holder 51 on db slept on a timer.");
  EXPECT_THAT(answer.causes.at(0).via,
              testing::ElementsAre(why::NamedThread{"db", "holder", Pid{51}, Tid{51}}));
}

TEST_F(Walk, TwoCausesAreBothNamed) {
  tell({{"disk_limit", 120ms}, {"vm_hog", 100ms}});
  EXPECT_EQ(explain().verdict,
            "The disk: vda of db was held back in QEMU: libvirt limits it to 5 requests a second. "
            "Also, VM web, running encoder, kept db waiting for a CPU of the host.");
}

TEST_F(Walk, AnotherVmIsNotBlamedForTheWorkOfItsAgent) {
  Story story(path, {});
  story.stage.switch_to({Stage::kWeb}, Stage::kWebAgent, Stage::kRunnable);
  story.add_typical_queries(20);
  story.add_query("vm_hog", 100ms);
  story.add_typical_queries(20);
  story.finish();
  const why::Explanation answer = explain();
  EXPECT_EQ(answer.verdict, "A busy host: hvtrace itself kept db waiting for a CPU of the host.");
  EXPECT_EQ(answer.causes.at(0).machine, "web");
}

TEST_F(Walk, ACostThatEveryQueryPaysExplainsNoOutlierButIsNamed) {
  Story story(path, {});
  for (int i = 0; i < 30; ++i) {
    story.begin_query("COMMIT");
    story.play(Story::episode("disk_limit"), 200ms);
    if (i == 20) story.play(Story::episode("guest_hog"), 250ms);
    story.end_query();
  }
  story.finish();
  const why::Explanation with_outlier = explain();
  EXPECT_EQ(with_outlier.causes.at(0).kind, Kind::kCpuWait);
  EXPECT_GT(with_outlier.causes.at(0).share, 0.99);
  EXPECT_THAT(with_outlier.verdict, HasSubstr("Typical ones are slowed too: vda of db was held back"));

  const why::Explanation steady = explain({.window = {0s, 103s}});
  EXPECT_EQ(steady.ranking, why::Ranking::kTotal);
  EXPECT_EQ(steady.causes.at(0).culprit, "vda of db");
  EXPECT_THAT(to_text(steady), HasSubstr("None stands out"));
}

// On AMD, an access to a device is such a fault. Its thread may then wait for the hypervisor's lock.
TEST_F(Walk, PageFaultsWithNoWaitForAPageAreTheHypervisors) {
  constexpr Stage::Cpu kCore{Stage::kHost, 0};
  Story story(path, {});
  story.add_typical_queries(20);
  story.begin_query("UPDATE");
  for (int access = 0; access < 10; ++access) {
    story.stage.record(kCore, Stage::kExit, {uint32_t{Stage::kPageFault}});
    story.stage.pass(5ms);
    story.stage.switch_to(kCore, Stage::kDbMain, Stage::kSleeps);
    story.stage.pass(5ms);
    story.stage.wake(kCore, Stage::kDbVcpu);
    story.stage.switch_to(kCore, Stage::kDbVcpu, Stage::kSleeps);
    story.stage.record(kCore, Stage::kEntry);
  }
  story.end_query();
  story.finish();
  const why::Explanation answer = explain();
  ASSERT_FALSE(answer.causes.empty());
  for (const why::Cause& cause : answer.causes) EXPECT_EQ(cause.kind, Kind::kHypervisor) << to_text(answer);
}

TEST_F(Walk, AReplyThatFindsItsReaderAwakeIsStillFollowed) {
  tell({{"reply_to_awake_reader", 100ms}});
  const why::Explanation answer = explain();
  EXPECT_EQ(answer.causes.at(0).culprit, "fio 301") << to_text(answer);
  EXPECT_LT(abs(answer.causes[0].time - 100ms), 1ms);
}

// The peer is known from the earlier reply, and it ran while the hypervisor handed it the request.
TEST_F(Walk, TheHypervisorIsNotBlamedForAReplyThatTheTraceDoesNotShow) {
  Story story(path, {});
  story.add_typical_queries(20);
  story.begin_query("UPDATE");
  story.play(Story::episode("host_server"), 1ms);
  story.play(Story::episode("runs"), 11ms);
  story.play(Story::episode("unseen_reply"), 100ms);
  story.end_query();
  story.finish();
  const why::Explanation answer = explain();
  EXPECT_EQ(answer.causes.at(0).kind, Kind::kUnknown) << to_text(answer);
  EXPECT_LT(abs(answer.causes[0].time - 100ms), 1ms);
}

// The queries' own work is still the largest part of each.
TEST_F(Walk, TroubleForMostOfATraceIsFoundBesideTheQuickQueries) {
  Story story(path, {});
  for (int i = 0; i < 40; ++i) {
    story.begin_query("SELECT");
    story.play(Story::episode("runs"), 20ms);
    if (i >= 8) {
      story.play(Story::episode("reclaim"), 15ms);
      story.play(Story::episode("guest_hog"), 10ms);
    }
    story.end_query();
  }
  story.finish();
  const why::Explanation answer = explain();
  EXPECT_EQ(answer.ranking, why::Ranking::kBeyondQuick);
  EXPECT_EQ(answer.typical.at(0).kind, Kind::kRunning);
  EXPECT_EQ(answer.causes.at(0).kind, Kind::kMemory);
  EXPECT_NEAR(answer.causes.at(0).share, 0.6, 0.02);
  EXPECT_EQ(answer.causes.at(1).kind, Kind::kCpuWait);
  EXPECT_THAT(to_text(answer), HasSubstr("Most are slow. The 5 slowest took 25."));
  EXPECT_THAT(to_json(answer), HasSubstr(R"("ranking":"beyond_quick")"));
}

TEST_F(Walk, ALimitThatIsNotReachedIsNotBlamed) {
  Story story(path, {});
  story.stage.fact(Fact::kDisk, {"db", "vda", "/images/db", 0, 5000, 0, 0, 0, 0, 0});
  story.add_typical_queries(20);
  story.add_query("disk_limit", 100ms);
  story.finish();
  EXPECT_EQ(explain().verdict, "The disk: vda of db was slow in QEMU, and not on the host's disks.");
}

TEST_F(Walk, AReadWhileMemoryIsShortMayBeOfADroppedPage) {
  for (const bool is_short : {false, true}) {
    Story story(path, {});
    constexpr Stage::Cpu kCpu{Stage::kDb};
    story.add_typical_queries(20);
    story.begin_query("SELECT");
    story.stage.record(kCpu, Stage::kIssue, {0, 1, 8, "RA"});
    story.stage.switch_to(kCpu, Stage::kCruncher, Stage::kBlocks);
    if (is_short) story.stage.record(kCpu, Stage::kReclaimBegin);
    story.stage.pass(100ms);
    story.stage.record(kCpu, Stage::kComplete, {0, 1, 8, "RA"});
    story.stage.wake(kCpu, Stage::kServer, 0, WakeContext::kInterrupt);
    story.stage.switch_to(kCpu, Stage::kServer, Stage::kRunnable);
    story.end_query();
    story.finish();
    const why::Explanation answer = explain();
    EXPECT_EQ(answer.causes.at(0).kind, Kind::kDisk);
    EXPECT_THAT(answer.caveats, Contains(HasSubstr("Memory on db was short")).Times(is_short ? 1 : 0));
  }
}

TEST_F(Walk, AQueryThatHasNotEndedCounts) {
  Story story(path, {});
  story.add_typical_queries(20);
  story.begin_query("LOCK");
  story.play(Story::episode("host_hog"), 300ms);
  story.finish();
  const why::Explanation answer = explain();
  EXPECT_TRUE(answer.slowest.at(0).open);
  EXPECT_EQ(answer.causes.at(0).culprit, "burner 300");
  EXPECT_THAT(answer.caveats, Contains(HasSubstr("had not ended")));
}

TEST_F(Walk, AQueryThatHasOnlyJustBegunIsNotTypical) {
  Story story(path, {});
  story.add_query("sleeps", 100ms);
  story.begin_query("SELECT");
  story.finish();
  const why::Explanation answer = explain();
  EXPECT_EQ(answer.slices, 2U);
  EXPECT_GT(answer.p50, 100ms);
  EXPECT_EQ(answer.typical.at(0).kind, Kind::kTimer);
}

TEST_F(Walk, NobodyIsBlamedWhereRecordsWereLost) {
  for (const Stage::Machine machine : {Stage::kHost, Stage::kDb}) {
    Story story(path, {});
    story.add_typical_queries(20);
    story.add_query("host_hog", 100ms);
    // The kernel's count of a loss comes only after records that followed it.
    story.add_query("guest_hog", 1ms);
    story.add_query("host_hog", 1ms);
    story.stage.record({machine, 0}, Stage::kLost, {1000, "buffer full"});
    story.add_query("guest_hog", 1ms);
    story.add_query("host_hog", 1ms);
    story.add_typical_queries(20);
    story.finish();
    const why::Explanation answer = explain();
    EXPECT_THAT(answer.verdict, testing::MatchesRegex("Unknown: records of (host|db) were lost."));
    EXPECT_THAT(to_json(answer), Not(HasSubstr("\"culprit\":\"burner 300\",\"detail\"")));
  }
}

TEST_F(Walk, WithoutTheHostsEventsARunningGuestIsBelievedOnlyIfItsVcpuDidNotWait) {
  for (const Nanos waited : {0ms, 100ms}) {
    Story story(path, {.host_kernel = false});
    story.stage.fact(Fact::kVcpuWait, {"db", 0, 7});
    story.add_typical_queries(20);
    story.add_query(waited > 0ns ? "host_hog" : "runs", 100ms);
    story.add_query("guest_hog", 10us);
    story.stage.fact(Fact::kVcpuWait, {"db", 0, 7ns + waited});
    story.finish();
    const why::Explanation answer = explain();
    EXPECT_EQ(answer.causes.at(0).kind, waited > 0ns ? Kind::kUnknown : Kind::kRunning) << answer.verdict;
    EXPECT_THAT(answer.caveats.at(0), HasSubstr("Record as root"));
  }
  tell({{"host_hog", 100ms}}, {.host_kernel = false});
  EXPECT_EQ(explain().causes.at(0).kind, Kind::kUnknown);
}

TEST_F(Walk, ABoundNearTheSlicesLengthHidesTheHost) {
  tell({{"host_hog", 100ms}}, {.bound = 60ms, .skew = 50ms});
  const why::Explanation answer = explain();
  EXPECT_EQ(answer.verdict, "Unknown: the clock of db is too uncertain to match it with the host.");
  EXPECT_THAT(answer.caveats.at(0), HasSubstr("known to within 60.0 ms"));
}

TEST_F(Walk, AClockThatStoodStillWithNoKnownPauseIsACaveat) {
  Story story(path, {});
  story.add_typical_queries(20);
  story.stage.set_status({.source = SourceId{Stage::kDb}, .clock_breaks = 1});
  story.finish();
  EXPECT_THAT(explain().caveats, Contains(HasSubstr("The clock of db stood still")));
}

TEST_F(Walk, AGuestThatFellSilentIsExplainedFromTheHostAfterThat) {
  Story story(path, {});
  story.add_typical_queries(20);
  story.begin_query("SELECT");
  story.stage.pass(1ms);
  story.play(Story::episode("quota"), 2s);
  story.stage.set_status({.source = SourceId{Stage::kDb}, .ending = Ending::kVanished});
  story.stage.finish();
  EXPECT_THAT(explain().caveats,
              Contains(testing::MatchesRegex("The agent of db stopped answering, .* --from 22ms .*")));
  EXPECT_EQ(explain({.window = {100s + 22ms}}).causes.at(0).kind, Kind::kQuota);
}

TEST_F(Walk, TheEventsOfRelease1ExplainWhatTheyCanAndBlameNobodyWrongly) {
  // The others need a record that it did not have.
  const std::map<std::string, std::string> otherwise{{"page_comes_later", "unknown "},
                                                     {"sleeps_while_preempted", "unknown "},
                                                     {"lock", "unknown "},
                                                     {"lock_with_timeout", "timer server 50"},
                                                     {"timeout_behind_writes", "unknown "},
                                                     {"sleeps_beside_busy_worker", "unknown "},
                                                     {"disk_limit", "disk a disk of db"},
                                                     {"busy_disk", "disk a disk of host"},
                                                     {"writeback", "disk a disk of host"},
                                                     {"slow_flush", "disk a disk of host"},
                                                     {"brief_reply", "unknown "},
                                                     {"loopback", "network the network of db"},
                                                     {"event_loop", "unknown "}};
  for (const Story::Episode& episode : Story::episodes()) {
    // With no facts, these look just like other causes.
    if (const std::string_view name = episode.name; name == "quota" || name == "reclaim" || name == "pause")
      continue;
    tell({{episode.name, 100ms}}, {.contexts = false});
    const why::Cause first = explain().causes.at(0);
    const auto found = otherwise.find(episode.name);
    EXPECT_EQ(
        std::string(name_of(first.kind)) + " " + first.culprit,
        found != otherwise.end() ? found->second : std::string(name_of(episode.kind)) + " " + episode.culprit)
        << episode.name;
  }
}

TEST_F(Walk, AThreadNeedsNoSlices) {
  tell({{"guest_hog", 100ms}, {"quota", 300ms}});
  const why::Explanation whole = explain({.thread = "server"});
  EXPECT_EQ(whole.causes.at(0).kind, Kind::kQuota);
  const why::Explanation early = explain({.thread = "db/50", .window = {100s + 20ms, 100s + 130ms}});
  EXPECT_EQ(early.slowest.at(0).duration, 110ms);
  EXPECT_EQ(early.causes.at(0).culprit, "cruncher 52");
}

TEST_F(Walk, WithNoSlicesAVmIsExplainedFromTheHost) {
  for (const char* name : {"host_hog", "quota", "paged_out", "busy_disk", "pause", "sleeps"}) {
    Story story(path, {});
    story.play(Story::episode(name), 200ms);
    story.finish();
    const why::Explanation answer = explain();
    if (std::string_view(name) == "sleeps") {
      EXPECT_THAT(answer.verdict, HasSubstr("The host is not the cause"));
      EXPECT_THAT(answer.causes, testing::IsEmpty());
    } else {
      EXPECT_EQ(answer.causes.at(0).culprit, Story::episode(name).culprit) << name;
      EXPECT_EQ(answer.subject, "the vCPUs of db");
    }
  }
}

TEST_F(Walk, ASleepOfMillionsOfRecordsIsReadInPiecesAndKeepsItsCause) {
  Story story(path, {});
  story.add_typical_queries(20);
  story.begin_query("LOCK");
  story.stage.switch_to({Stage::kDb}, Stage::kInnocent, Stage::kSleeps);
  for (int i = 0; i < 600'000; ++i) {
    story.stage.switch_to({Stage::kWeb}, Stage::kBackend, Stage::kRunnable);
    story.stage.switch_to({Stage::kWeb}, Stage::kEncoder, Stage::kRunnable);
  }
  story.stage.wake({Stage::kDb}, Stage::kHolder, 0, WakeContext::kInterrupt);
  story.stage.switch_to({Stage::kDb}, Stage::kHolder, Stage::kRunnable);
  story.stage.wake({Stage::kDb}, Stage::kServer);
  story.stage.switch_to({Stage::kDb}, Stage::kServer, Stage::kSleeps);
  story.end_query();
  story.finish();
  const why::Cause first = explain().causes.at(0);
  EXPECT_EQ(first.culprit, "holder 51");
  EXPECT_LT(abs(first.time - 1200ms), 1ms);

  // Its path has a step for each switch, and is shortened. The sums are not.
  const why::Explanation busy = explain({.thread = "web/encoder", .window = {100s + 100ms, 100s + 200ms}});
  EXPECT_LE(busy.slowest.at(0).path.size(), 5000U);
  EXPECT_EQ(busy.causes.at(0).time, 50ms);
  EXPECT_EQ(busy.causes.at(1).time, 50ms);
}

TEST_F(Walk, MillionsOfSlicesAreAllCountedAndTheSlowestIsFound) {
  constexpr int kQueries = 1'500'000;
  Story story(path, {});
  for (int i = 0; i < kQueries; ++i) {
    story.stage.record_of_server(Stage::kBegin, {""});
    // The later ones are slower, and the percentiles see only a sample of those.
    story.stage.pass(i == kQueries - 7 ? 5ms : i < 1'100'000 ? 9us : 19us);
    story.stage.record_of_server(Stage::kEnd, {});
  }
  story.finish();
  const why::Explanation answer = explain();
  EXPECT_EQ(answer.slices, kQueries);
  EXPECT_LT(abs(answer.p50 - 10us), 50ns);
  EXPECT_LT(abs(answer.p99 - 20us), 100ns);
  EXPECT_EQ(answer.slowest.at(0).duration, 5001us);
}

TEST_F(Walk, SamplesNameTheFunctionsOfRunningTime) {
  Story story(path, {});
  story.add_typical_queries(20);
  story.begin_query("SORT");
  for (int i = 0; i < 10; ++i) {
    story.stage.pass(10ms);
    story.stage.record({Stage::kDb}, Stage::kSample,
                       {10ms + 0ns, i < 8 ? "compare < sort < main" : "copy < main"});
  }
  story.end_query();
  story.finish();
  const why::Explanation answer = explain();
  EXPECT_EQ(answer.verdict, "Its own code: server 50 on db was running, 80% of the time in compare.");
  ASSERT_EQ(answer.stacks.size(), 2U);
  EXPECT_THAT(answer.stacks[1].frames, testing::ElementsAre("db", "server", "main", "sort", "compare"));
  EXPECT_EQ(answer.stacks[1].time, 80ms);
}

}  // namespace
}  // namespace hvtrace::test
