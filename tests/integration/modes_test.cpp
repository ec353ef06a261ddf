// What a recording keeps: rings, limits, rotation, conditions and triggers.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/stat.h>

#include <set>

#include "base/text.hpp"
#include "collector/name_reaper.hpp"
#include "engine/engine.hpp"
#include "storage/flight_recorder.hpp"
#include "support/needs.hpp"
#include "support/trace.hpp"

namespace hvtrace::test {
namespace {

using testing::HasSubstr;

class Modes : public testing::Test {
 protected:
  Words command(const Words& options, const std::string& scene, int count) const {
    return Words{built("bin/hvtrace"), "record", "-e", "app:*", "--buffer", "64MiB", "-o", folder / "t.hvt"} +
           options + Words{"--", built("tests/traced-app"), scene, std::to_string(count)};
  }
  std::string record(const Words& options, const std::string& scene, int count) const {
    const Finished finished = run(command(options, scene, count));
    EXPECT_EQ(finished.status, 0) << finished.errors;
    return finished.errors;
  }
  Trace open(const std::string& name = "t.hvt") const {
    Trace trace(folder / name);
    EXPECT_TRUE(trace.complete) << name;
    EXPECT_EQ(trace.inconsistencies(), "") << name;
    return trace;
  }
  // The first and the last tick, with none missing between.
  static std::pair<int64_t, int64_t> range_of(const Trace& trace) {
    const auto ticks = trace.find("app:tick");
    const int64_t first = ticks.at(0).numbers.at("i");
    EXPECT_EQ(ticks.back().numbers.at("i") - first + 1, static_cast<int64_t>(ticks.size()));
    return {first, ticks.back().numbers.at("i")};
  }

  TempFolder folder;
};

TEST_F(Modes, AFullDiskEndsTheRecordingWithAReadableFileAndATrueLedger) {
  SKIP_UNLESS(run({"unshare", "-m", "mount", "-t", "tmpfs", "none", folder.path()}).status == 0,
              "mounting a small disk needs root");
  const std::string script = R"(cd "$0" && mkdir small && mount -t tmpfs -o size=256k none small &&
                                "$@"; status=$?; cp small/full.hvt .; exit $status)";
  const Finished finished = run(Words{"unshare", "-m", "sh", "-c", script, folder.path()} +
                                command({"-o", "small/full.hvt"}, "noisy", 200'000));
  EXPECT_EQ(finished.status, 1);
  EXPECT_THAT(finished.errors, HasSubstr("cannot write 'small/full.hvt': No space left on device"));
  const Ledger whole = open().status("host/traced-app*").ledger;
  const Ledger full = open("full.hvt").status("host/traced-app*").ledger;
  EXPECT_EQ(whole.lost, 0U);
  EXPECT_EQ(full.produced, whole.produced);
  EXPECT_GT(full.lost, 0U);
  EXPECT_THAT(finished.errors, HasSubstr("counts " + format_count(full.lost) + " more as lost"));
}

TEST_F(Modes, AStalledOutputIsAnErrorAndTheOthersAreWhole) {
  ASSERT_EQ(::mkfifo((folder / "pipe.jsonl").c_str(), 0600), 0);
  const Fd never_read{::open((folder / "pipe.jsonl").c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
  const Finished finished = run(command({"-o", folder / "pipe.jsonl"}, "count", 100'000));
  EXPECT_EQ(finished.status, 1);
  EXPECT_THAT(finished.errors, HasSubstr("pipe.jsonl': it has taken nothing for 10 s"));
  EXPECT_EQ(range_of(open()), std::pair(int64_t{0}, int64_t{99'999}));
}

TEST(NameReaper, WithdrawsOnlyThreadsThatAreLongGone) {
  NameReaper reaper(100);
  const Tid alive{::getpid()};
  std::set<Tid> named{alive};
  reaper.observe(wire::ThreadNames{{{alive, Pid{1}, "alive"}}});
  // Beyond the kernel's highest thread id.
  for (int32_t tid = 5'000'000; tid < 5'010'000; ++tid) {
    named.insert(Tid{tid});
    for (const ThreadName& gone : reaper.observe(wire::ThreadNames{{{Tid{tid}, Pid{1}, "gone"}}}).threads) {
      ASSERT_TRUE(gone.withdrawn());
      ASSERT_LT(raw(gone.tid), tid - 25);
      ASSERT_EQ(named.erase(gone.tid), 1U);
    }
    ASSERT_LT(named.size(), 200U);
  }
  EXPECT_TRUE(named.contains(alive));
}

TEST_F(Modes, ARingKeepsTheNewestWithTheirNamesAndOpenSlices) {
  record({"--mode", "ring", "--size", "64KiB"}, "noisy", 200'000);
  const Trace trace = open();
  const auto [first, last] = range_of(trace);
  EXPECT_EQ(last, 199'999);
  EXPECT_GT(first, 150'000);
  EXPECT_EQ(trace.records.front().name, "app:run");
  EXPECT_EQ(trace.catalog.trace().start, trace.records.at(1).time);
  EXPECT_EQ(trace.catalog.thread(kHostMachine, trace.records.back().tid)->name, "traced-app");
  EXPECT_EQ(trace.status("host/traced-app").ledger.evicted, static_cast<uint64_t>(first));
  EXPECT_EQ(trace.status("host/traced-app").ledger.produced, 200'002U);
}

TEST_F(Modes, FillStopsAtItsSizeAndSaysSo) {
  write_file(folder / "t.hvt", std::string(2'000'000, 'x'));
  EXPECT_THAT(record({"--mode", "fill", "--size", "1MiB"}, "noisy", 1'000'000),
              HasSubstr("reached --size 1.00 MiB"));
  const auto [first, last] = range_of(open());
  EXPECT_EQ(first, 0);
  EXPECT_GT(last, 50'000);
  EXPECT_THAT(read_file(folder / "t.hvt")->size(),
              testing::AllOf(testing::Ge(1U << 20), testing::Lt(2U << 20)));
}

TEST_F(Modes, RotatedFilesOpenAloneAndTogetherHoldEverything) {
  for (const auto& [limit, scene, count] :
       {std::tuple{"200ms", "steady", 700}, {"256KiB", "noisy", 200'000}}) {
    run({"sh", "-c", "rm -f \"$0\"/t-*", folder.path()});
    record({"--rotate", limit}, scene, count);
    int64_t next = 0;
    for (const std::string& name : list_folder(folder.path())) {
      const Trace part = open(name);
      if (part.find("app:tick").empty()) continue;
      EXPECT_EQ(range_of(part).first, next) << name;
      next = range_of(part).second + 1;
    }
    EXPECT_EQ(next, count);
    EXPECT_GE(list_folder(folder.path()).size(), 3U);
  }
}

TEST_F(Modes, AConditionFiltersAndTheLedgerSaysSo) {
  record({"--where", "args.i % 10 == 0"}, "count", 1000);
  EXPECT_EQ(open().status("host/traced-app").ledger,
            (Ledger{.produced = 1000, .written = 100, .filtered = 900}));
}

TEST_F(Modes, ATriggerStopsTheRecordingAfterItsTime) {
  EXPECT_THAT(record({"--stop-on", "args.i == 50", "--after", "300ms"}, "steady", 1'000'000),
              HasSubstr("stopping, on host/app:tick"));
  const auto ticks = open().find("app:tick");
  EXPECT_GE(ticks.back().time - ticks.at(50).time, 250ms);
}

TEST_F(Modes, SnapshotsDoNotInterruptTheRecording) {
  Background recorder(command({"--snapshot-on", "args.i == 100"}, "steady", 1'000'000));
  ASSERT_TRUE(eventually(
      [&] { return recorder.output().find("t-0001.hvt, on host/app:tick") != std::string::npos; }));
  recorder.process().signal(SIGUSR1);
  ASSERT_TRUE(
      eventually([&] { return recorder.output().find("t-0002.hvt, on SIGUSR1") != std::string::npos; }));
  ASSERT_EQ(recorder.interrupt(), 0);
  EXPECT_GE(range_of(open("t-0001.hvt")).second, 100);
  EXPECT_EQ(range_of(open()).first, 0);
  EXPECT_GT(range_of(open()).second, range_of(open("t-0002.hvt")).second);
}

TEST_F(Modes, LiveOutputEndsQuietlyWithItsReader) {
  const Finished piped = run(
      {"bash", "-c",
       R"(set -o pipefail; "$0" record --live --format jsonl -e 'app:*' -- "$1" steady 1000000 | head -n 1)",
       built("bin/hvtrace"), built("tests/traced-app")});
  EXPECT_EQ(piped.status, 0);
  EXPECT_EQ(piped.errors, "");
  EXPECT_THAT(piped.output, HasSubstr(R"("name":"app:tick")"));
}

TEST_F(Modes, OptionsThatContradictEachOtherAreRefused) {
  for (const Words& options : {Words{"--size", "1MiB"},
                               {"--rotate", "10m"},
                               {"--mode", "fill", "--snapshot-on", "cpu == 0"},
                               {"--after", "1s"},
                               {"--mode", "ring", "--rotate", "1s"},
                               {"--stop-on", "dur >"}}) {
    EXPECT_EQ(run(command(options, "count", 1)).status, 2) << options[0];
  }
  EXPECT_THAT(list_folder(folder.path()), testing::IsEmpty());
}

TEST(FlightRecorder, ASourceThatStalledBeforeTheSnapshotBeginsIsStillMarked) {
  FlightRecorder ring(4096);
  MergeEngine engine({}, ring, {});
  engine.add_machine("host");
  const SourceId busy = engine.add_source({.name = "busy"}, kHostClock, 0s);
  engine.add_source({.name = "silent"}, kHostClock, 0s);
  engine.add_schema(busy, {}, {"t", "e"});
  Chunk chunk;
  for (int64_t i = 0; i < 50'000; ++i) chunk.append(as_ticks(Nanos{i * i}), {}, {});
  engine.submit(engine.add_lane(busy, {}), chunk, 5s);
  engine.set_watermark(busy, {kHostClock, as_ticks(5s)});
  engine.advance({5s});
  Trace trace;
  ring.snapshot().play(trace);
  EXPECT_EQ(trace.inconsistencies(), "");
  EXPECT_GT(trace.status("host/busy").ledger.evicted, 40'000U);
  EXPECT_EQ(trace.find("hvtrace:stalled").at(0).source, "silent");
}

}  // namespace
}  // namespace hvtrace::test
