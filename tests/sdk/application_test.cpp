// The SDK in a real application, against a real collector.
#include <gmock/gmock.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>
#include <sstream>
#include <thread>

#include "base/machine_clock.hpp"
#include "clock/cycle_map.hpp"
#include "sdk/rig.hpp"
#include "support/needs.hpp"

namespace hvtrace::test {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;

#if defined(__clang__)
constexpr bool kSanitizer = __has_feature(thread_sanitizer) || __has_feature(address_sanitizer);
#elif defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
constexpr bool kSanitizer = true;
#else
constexpr bool kSanitizer = false;
#endif

// Without root, in a user namespace.
Words unshare(const Words& options) {
  return (::geteuid() == 0 ? Words{"unshare"} : Words{"unshare", "--map-root-user"}) + options;
}

#define NEEDS_NAMESPACE(option)                                                        \
  SKIP_UNLESS(run(unshare({option, "--fork", "true"})).status == 0, "unshare " option  \
                                                                    " is not allowed " \
                                                                    "here")

Words names_in(const Trace& trace, const std::string& pattern) {
  Words names;
  for (const Record& record : trace.find(pattern)) names.push_back(record.name);
  return names;
}

class Application : public testing::Test {
 protected:
  App& launch(const Words& scene, const Words& prefix = {}, const Words& environment = {}) {
    return app.emplace(scene, Words{"HVTRACE_SOCKET=" + rig.socket_path()} + environment, prefix);
  }
  Trace finish(int status = 0) {
    EXPECT_EQ(app->finish(rig), status) << app->output();
    Trace trace = rig.stop();
    EXPECT_THAT(trace.find("hvtrace:retrograde"), IsEmpty());
    ledger = trace.status("host/sdk-app").ledger;
    return trace;
  }
  Trace record(const Words& scene, const Words& patterns = {"default"}) {
    rig.start(patterns);
    launch(scene);
    return finish();
  }
  bool says(const std::string& text) {
    return rig.run_until([&] { return app->output().find(text) != std::string::npos; });
  }
  std::string in_proc(const std::string& name) {
    return "/proc/" + std::to_string(raw(app->process().pid())) + "/" + name;
  }

  TempFolder folder;
  Rig rig{folder / "s.sock"};
  std::optional<App> app;
  Ledger ledger;
};

TEST_F(Application, KeepsEachTypeOfValueAndEvaluatesOnlyWhatIsEnabled) {
  const Trace trace = record({"values"}, {"app:*", "!app:unwanted"});
  EXPECT_EQ(app->output(), "1 0 0\n");
  ASSERT_THAT(trace.records, SizeIs(1));
  EXPECT_EQ(
      trace.records[0].numbers,
      (std::map<std::string, int64_t>{
          {"i8", -8}, {"min", INT64_MIN}, {"u16", 65'535}, {"f", std::bit_cast<int64_t>(0.25)}, {"b", 1}}));
  EXPECT_EQ(trace.records[0].texts,
            (std::map<std::string, std::string>{
                {"literal", "a"}, {"view", {"b\0c", 3}}, {"null", ""}, {"bytes", {"\0\xff", 2}}}));
}

TEST_F(Application, NamesMadeAtRunTimeAreEventsLikeAnyOther) {
  const Trace trace = record({"names", "200"}, {"default", "!job:1*"});
  const std::string cut = "app:" + std::string(256, 'x');
  EXPECT_THAT(names_in(trace, "app:*"), ElementsAre("app:span", cut, "app:(unnamed)", cut));
  const std::vector<Record> jobs = trace.find("job:*");
  EXPECT_THAT(jobs, SizeIs(3 * (200 - 111)));
  for (const Record& job : jobs) ASSERT_EQ(job.name, "job:" + std::to_string(job.numbers.at("i")));
}

TEST_F(Application, NamesPastTheLimitShareOne) {
  const Trace trace = record({"names", "17000"});
  EXPECT_EQ(ledger.written, 3U * 17'000 + 4);
  EXPECT_THAT(trace.find("job:16000"), SizeIs(3));
  EXPECT_THAT(trace.find("job:16500"), IsEmpty());
  EXPECT_GE(trace.find("job:(unnamed)").size(), 3U * 500);
}

TEST_F(Application, ASpanEndsOnAnotherThreadAndHoldsNobodyUp) {
  rig.start();
  launch({"spans"});
  ASSERT_TRUE(rig.await("app:begun"));
  const Trace trace = finish();
  const Record ending = trace.find("app:ending").at(0);
  const Record ended = trace.find("app:ended").at(0);
  const std::vector<Record> spans = trace.find("app:request", EventKind::kSpan);
  ASSERT_THAT(spans, SizeIs(3));
  for (const Record& span : spans) {
    EXPECT_GE(span.time.count(), span.numbers.at("before"));
    EXPECT_GE(span.end(), ending.time - ending.error);
    EXPECT_LE(span.end(), ended.time + ended.error);
    EXPECT_EQ(span.tid, ending.tid);
    EXPECT_EQ(span.texts.at("path"), "/a");
  }
  EXPECT_EQ(ledger, (Ledger{.produced = 6, .written = 6, .deferred = 3}));
}

TEST_F(Application, ASpeculationIsCommittedOrCountedAsDiscarded) {
  const Trace trace = record({"speculations"});
  EXPECT_EQ(ledger, (Ledger{.produced = 120, .written = 40, .discarded = 80, .deferred = 30}));
  ASSERT_THAT(trace.records, SizeIs(40));
  for (size_t i = 0; i < 10; ++i) {
    const Record* request = &trace.records[4 * i];
    EXPECT_EQ(request[0].name + request[1].name + request[2].name + request[3].name,
              "app:helperapp:requestapp:stepapp:request");
    EXPECT_EQ(request[2].numbers.at("request"), 3 * static_cast<int64_t>(i));
    EXPECT_NE(request[0].tid, request[1].tid);
    EXPECT_NE(request[0].tid, kNoTid);
  }
}

TEST_F(Application, AnOpenSpeculationHoldsNobodyUpAndAFullOneCountsItsLoss) {
  rig.start();
  launch({"slow-speculation"});
  ASSERT_TRUE(rig.await("app:waiting"));
  const Trace trace = finish();
  EXPECT_EQ(ledger, (Ledger{.produced = 16, .written = 11, .lost = 5, .deferred = 10}));
  EXPECT_EQ(names_in(trace, "app:*").back(), "app:waiting");
}

TEST_F(Application, ACrashLosesNothingThatWasPublishedAndCountsWhatWasUndecided) {
  rig.start();
  launch({"crash"});
  EXPECT_EQ(finish(128 + SIGKILL).status("host/sdk-app").ending, Ending::kDied);
  EXPECT_EQ(ledger, (Ledger{.produced = 1007, .written = 1000, .discarded = 7}));
}

TEST_F(Application, ThreadsThatComeAndGoShareLanes) {
  const Trace trace = record({"churn"});
  EXPECT_EQ(ledger, (Ledger{.produced = 5000, .written = 5000}));
  std::map<Tid, int> records;
  for (const Record& record : trace.records) ++records[record.tid];
  EXPECT_THAT(records, testing::Each(testing::Pair(Not(kNoTid), 10)));
  EXPECT_LT(trace.catalog.lanes().size(), 270U);
}

TEST_F(Application, ForksWhileOtherThreadsWrite) {
  SKIP_UNLESS(!kSanitizer, "a sanitizer cannot start threads in the child of a threaded process");
  rig.start({"default"}, 4096);
  launch({"forks"});
  const Trace trace = finish();
  std::map<Pid, int> ticks;
  for (const Record& record : trace.find("app:tick")) ++ticks[record.pid];
  EXPECT_THAT(ticks, testing::AllOf(SizeIs(10), testing::Each(testing::Pair(testing::_, 10))));
  EXPECT_THAT(trace.find("app:parent"), SizeIs(2));
}

TEST_F(Application, ASignalHandlerMayInterruptAnythingAndBeFirstToUseAnEvent) {
  const Trace trace = record({"signals"});
  EXPECT_EQ(std::to_string(ledger.produced) + "\n", app->output());
  EXPECT_EQ(ledger.written + ledger.lost, ledger.produced);
  EXPECT_GE(trace.find("handler:*").size(), 40U);
}

TEST_F(Application, AnUnloadedLibraryIsForgotten) {
  rig.start();
  launch({"plugins", built("tests/libsdk-plugin.so")});
  ASSERT_TRUE(says("unloaded"));
  // Both visit every site. The answer shows that the patterns have been applied.
  bool listed = false;
  rig.on_report = [&](wire::Report& report) { listed |= std::holds_alternative<wire::Listed>(report); };
  rig.start({"app:*"});
  rig.collector().list();
  ASSERT_TRUE(rig.run_until([&] { return listed; }));
  const Trace trace = finish();
  for (const char* name : {"plugin:work", "plugin:named", "plugin:unloaded"})
    EXPECT_THAT(trace.find(name), SizeIs(3));
  EXPECT_THAT(trace.find("app:tick"), SizeIs(1));
}

TEST_F(Application, StaticConstructorsAndDestructorsAreRecorded) {
  rig.start();
  launch({"statics"}, {}, {"TRACE_STATICS=1"});
  const Trace trace = finish();
  EXPECT_THAT(names_in(trace, "app:*"), ElementsAre("app:constructor", "app:atexit", "app:destructor"));
  EXPECT_EQ(trace.status("host/sdk-app").ending, Ending::kUnregistered);
}

TEST_F(Application, DescriptorsThatTheProgramHasClosedAreLeftAlone) {
  SKIP_UNLESS(!kSanitizer, "to close another thread's descriptors is a race by design");
  rig.start();
  launch({"closes-descriptors", folder / "file"});
  ASSERT_TRUE(says("closed"));
  rig.stop();
  EXPECT_EQ(app->finish(rig), 0) << app->output();
  EXPECT_EQ(read_file(folder / "file"), "");
}

TEST_F(Application, InAPidNamespaceThreadsHaveTheCollectorsIds) {
  NEEDS_NAMESPACE("--pid");
  rig.start();
  launch({"identity"}, unshare({"--pid", "--fork", "--kill-child", "--mount-proc"}));
  ASSERT_TRUE(rig.run_until([&] { return rig.trace().find("app:here").size() == 2; }));
  const Record worker = rig.trace().find("app:here")[1];
  const std::string task =
      "/proc/" + std::to_string(raw(worker.pid)) + "/task/" + std::to_string(raw(worker.tid));
  EXPECT_EQ(read_line(task + "/comm"), "worker");
  const Trace trace = finish();
  const std::vector<Record> records = trace.find("app:here");
  ASSERT_THAT(records, SizeIs(3));
  EXPECT_EQ(records[0].numbers.at("tid"), 1);
  EXPECT_EQ(raw(records[0].tid), raw(records[0].pid));
  EXPECT_NE(raw(records[2].tid), records[2].numbers.at("tid"));
  EXPECT_EQ(trace.catalog.thread(kHostMachine, worker.tid)->name, "worker");
}

TEST_F(Application, InATimeNamespaceRecordsHaveTheCollectorsTime) {
  NEEDS_NAMESPACE("--time");
  rig.start();
  launch({"identity"}, unshare({"--time", "--boottime=5000", "--monotonic=300", "--fork", "--kill-child"}));
  const Nanos start = continuous_now();
  const Trace trace = finish();
  EXPECT_EQ(ledger, (Ledger{.produced = 4, .written = 4, .deferred = 1}));
  for (const Record& record : trace.records) {
    EXPECT_GT(record.time, start - 60s);
    EXPECT_LT(record.end(), continuous_now() + record.error);
  }
  const Record first = trace.find("app:here").at(0);
  EXPECT_GE(first.time + first.error, Nanos{first.numbers.at("before")} - 5000s);
}

TEST_F(Application, EachTimeIsWithinItsBoundOfTheMachinesClock) {
  const std::vector<Record> records = record({"clock"}).find("app:reading");
  ASSERT_THAT(records, SizeIs(3000));
  for (size_t i = 0; i + 1 < records.size(); ++i) {
    ASSERT_GE((records[i].time + records[i].error).count(), records[i].numbers.at("before"));
    ASSERT_LE((records[i].time - records[i].error).count(), records[i + 1].numbers.at("before"));
  }
  EXPECT_EQ(records[0].error > 0ns, CycleClock().usable());
}

TEST_F(Application, FollowsManyRecordingsInFixedMemory) {
  launch({"steady"});
  ASSERT_TRUE(says("ready"));
  const auto record_some = [&](int count) {
    for (int i = 0; i < count; ++i) {
      rig.start({"app:a"}, uint64_t{4096} << i % 8);
      ASSERT_TRUE(rig.await("app:a"));
      ASSERT_THAT(rig.trace().find("app:b"), IsEmpty());
      rig.start({"app:b"});
      ASSERT_TRUE(rig.await("app:b"));
      ASSERT_EQ(rig.stop().status("host/sdk-app").ledger.malformed, 0U);
    }
  };
  const auto heap = [&] {
    const size_t said = app->output().size();
    app->poke();
    rig.run_until([&] { return app->output().size() > said; });
    return std::stoll(app->output().substr(said));
  };
  record_some(8);
  const int64_t heap_before = heap();
  const size_t descriptors = list_folder(in_proc("fd")).size();
  record_some(40);
  EXPECT_LT(heap() - heap_before, 8192);
  EXPECT_LE(list_folder(in_proc("fd")).size(), descriptors);
  EXPECT_TRUE(
      eventually([&] { return read_file(in_proc("maps"))->find("memfd:hvtrace") == std::string::npos; }));
  EXPECT_EQ(app->finish(rig), 0) << app->output();
}

TEST_F(Application, OneThatWasStoppedCatchesUpWithTheLastOfManyChanges) {
  rig.start({"app:a"});
  launch({"steady"});
  ASSERT_TRUE(rig.await("app:a"));
  app->process().signal(SIGSTOP);
  for (int i = 0; i < 2000; ++i) rig.start({"app:" + std::to_string(i)});
  rig.collector().abort();
  rig.start({"app:b"});
  app->process().signal(SIGCONT);
  EXPECT_TRUE(rig.await("app:b"));
  EXPECT_THAT(rig.expulsions, IsEmpty());
  EXPECT_EQ(app->finish(rig), 0) << app->output();
}

TEST_F(Application, ItsThreadSleepsWhileNothingIsRecorded) {
  launch({"steady"});
  ASSERT_TRUE(says("ready"));
  Words tasks = list_folder(in_proc("task"));
  std::erase_if(tasks, [&](const std::string& task) {
    return read_line(in_proc("task/" + task + "/comm")) != "hvtrace";
  });
  ASSERT_THAT(tasks, SizeIs(1));
  // Longer than between its searches for a collector.
  EXPECT_TRUE(eventually([&] {
    const auto wakings = [&] { return status_field(Pid{std::stoi(tasks[0])}, "voluntary_ctxt_switches"); };
    const int64_t before = wakings();
    rig.loop().run_until([] { return false; }, 1200ms);
    return wakings() == before;
  }));
  EXPECT_THAT(read_file(in_proc("maps")).value(), Not(HasSubstr("memfd:hvtrace")));
}

// The application has a /run of its own, so it meets no collector but the test's.
class Discovery : public testing::Test {
 protected:
  void SetUp() override { NEEDS_NAMESPACE("--mount"); }
  App& launch(const std::string& scene) {
    return app.emplace(
        Words{scene}, Words{"HVTRACE_SOCKET=", "XDG_RUNTIME_DIR=/run/user"},
        unshare({"--mount", "sh", "-c", R"(mount --bind "$0" /run && exec "$@")", run_folder.path()}));
  }

  TempFolder run_folder;
  std::optional<App> app;
};

TEST_F(Discovery, WithNoCollectorNothingHappensAndNothingIsSaid) {
  EXPECT_EQ(launch("values").process().wait(60s), 0);
  EXPECT_EQ(app->output(), "0 0 0\n");
  EXPECT_EQ(launch("speculations").process().wait(60s), 0);
  EXPECT_EQ(app->output(), "");
  EXPECT_THAT(list_folder(run_folder.path()), IsEmpty());
}

TEST_F(Discovery, ACollectorThatStartsLaterIsFoundAndSoIsTheNext) {
  launch("steady");
  ASSERT_TRUE(eventually([&] { return app->output() == "ready\n"; }));
  for (const std::string place : {"hvtrace", "user/hvtrace"}) {
    run({"mkdir", "-p", run_folder / place});
    // It goes away in the middle of its recording.
    Rig service(run_folder / place + "/service.sock");
    service.start();
    EXPECT_TRUE(service.await("app:b")) << place;
  }
  EXPECT_EQ(app->output(), "ready\n");
}

TEST(Removal, LeavesNoNameAndEvaluatesNothing) {
  EXPECT_EQ(run({built("tests/sdk-compiled-out")}).status, 0);
  const std::string program = read_file(built("tests/sdk-compiled-out")).value();
  for (const char* name : {"gone", "libhvtrace"}) EXPECT_EQ(program.find(name), std::string::npos) << name;
}

TEST(ADisabledEvent, IsOneLoadAndABranch) {
#if !defined(__x86_64__) || !defined(NDEBUG)
  GTEST_SKIP() << "it reads optimized x86-64 code";
#endif
  SKIP_UNLESS(!kSanitizer, "a sanitizer adds code");
  NEEDS_PROGRAM("objdump");
  const std::string listing =
      run({"objdump", "--disassemble=one_event", "--no-show-raw-insn", built("tests/sdk-app")}).output;
  std::istringstream lines(listing.substr(listing.find("<one_event>:")));
  std::string path;
  for (std::string line; !path.ends_with("ret ") && std::getline(lines, line);) {
    const size_t tab = line.find('\t');
    if (tab != std::string::npos) path += line.substr(tab + 1, line.find(' ', tab) - tab - 1) + " ";
  }
  EXPECT_THAT(path, ContainsRegex("^(endbr64 )?(movzbl test|cmpb) jne ret $")) << listing;
}

}  // namespace
}  // namespace hvtrace::test
