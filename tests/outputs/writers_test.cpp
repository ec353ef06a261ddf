// An output has one writer, and is reported as written only if it is there.
#include <fcntl.h>

#include <array>
#include <future>
#include <set>

#include "base/text.hpp"
#include "outputs/fixture.hpp"
#include "storage/guarded_outputs.hpp"
#include "storage/numbered_paths.hpp"
#include "support/service.hpp"

namespace hvtrace::test {
namespace {

class Writers : public OutputTest {
 protected:
  // A recording that ticks until it is interrupted.
  Background ticking(const Words& options) const {
    return Background(command(record(options + Words{"--", built("tests/traced-app"), "steady", "200000"})));
  }
  // One that runs `script` in the folder, between two programs of 100 ticks each.
  Finished record_around(const Words& options, const std::string& script) const {
    return hvtrace(
        record(options + Words{"--", "sh", "-ec", R"("$0" count 100; )" + script + R"(; "$0" count 100)",
                               built("tests/traced-app")}));
  }
  // Sooner than Ctrl-C, after which a recording gives its command a second.
  static int stop(Background& recording) {
    recording.process().signal(SIGTERM);
    return recording.process().wait(60s).value_or(-1);
  }
  // All parts of a series together must have every tick once.
  void expect_unbroken(const Words& parts) const {
    int64_t next = 0;
    for (const std::string& part : parts) {
      ticks_in(part);
      for (const Record& tick : Trace(folder / part).find("app:tick"))
        ASSERT_EQ(tick.numbers.at("i"), next++) << part;
    }
    EXPECT_GT(next, 0);
  }
  Words named(const std::string& prefix) const {
    Words names = list_folder(folder.path());
    std::erase_if(names, [&](const std::string& name) { return !name.starts_with(prefix); });
    return names;
  }
};

class SessionWriters : public Writers {
 protected:
  Finished ask(const Words& arguments) const { return hvtrace(arguments, service.environment()); }
  Finished start(const std::string& name, const Words& options) const {
    return ask(Words{"start", name, "--no-kernel"} + options);
  }
  void tick() const {
    expect_success(run({built("tests/traced-app"), "count", "100"}, service.environment()));
  }

  Service service;
};

TEST_F(Writers, ASecondRecordingInOneFolderIsRefused) {
  Background first = ticking({});
  ASSERT_TRUE(
      eventually([&] { return exists("trace.hvt") && !Trace(folder / "trace.hvt").records.empty(); }));
  prepare("ln -s trace.hvt link.hvt");
  expect_failure(hvtrace(record({"-d", "1ms"})), "'trace.hvt' is being written already");
  expect_failure(hvtrace({"export", "in.hvt", "-o", "link.hvt"}), "being written already");
  expect_failure(hvtrace({"report", "in.hvt", "--html", "trace.hvt"}), "being written already");
  EXPECT_EQ(stop(first), 0);
  expect_unbroken({"trace.hvt"});
  expect_success(hvtrace(record({"-d", "1ms"})));
}

TEST_F(Writers, EveryFormatHasOneWriterFromTheStart) {
  const Words names{"t.pftrace", "t.json", "t.fxt", "t.ctf", "t.folded",
                    "t.jsonl",   "t.csv",  "t.txt", "t.hvt"};
  // A ring writes nothing before its end.
  Words options{"--mode", "ring"};
  for (const std::string& name : names) options = options + Words{"-o", name};
  Background first(command(record(options + Words{"--", "sh", "-c", "echo >started; exec sleep 200"})));
  ASSERT_TRUE(comes_to_exist("started"));
  for (const std::string& name : names) {
    expect_failure(hvtrace({"export", "in.hvt", "-o", "other.txt", "-o", name}), "being written already");
    EXPECT_TRUE(exists(name));
  }
  EXPECT_FALSE(exists("other.txt"));
  EXPECT_EQ(stop(first), 0) << first.output();
}

TEST_F(Writers, ANamedPipeHasOneWriterAndADeviceAnyNumber) {
  prepare("mkfifo pipe.txt; ln -s /dev/null null.hvt");
  const Fd reader{::open((folder / "pipe.txt").c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
  Background first(command(
      record({"-o", "pipe.txt", "-o", "null.hvt", "--", "sh", "-c", "echo >started; exec sleep 200"})));
  ASSERT_TRUE(comes_to_exist("started"));
  expect_failure(hvtrace({"export", "in.hvt", "-o", "pipe.txt"}), "being written already");
  expect_success(hvtrace({"export", "in.hvt", "-o", "null.hvt"}));
  EXPECT_EQ(stop(first), 0) << first.output();
}

TEST_F(Writers, AKilledWriterLeavesItsFileFree) {
  Background first(command(record({"--", "sh", "-c", "echo $$ >started; exec sleep 200"})));
  ASSERT_TRUE(comes_to_exist("started"));
  first.process().signal(SIGKILL);
  first.process().wait();
  // Its command still runs, and must not have inherited the lock.
  expect_success(hvtrace(record({"-d", "1ms"})));
  ::kill(std::stoi(content("started")), SIGKILL);
}

TEST_F(Writers, ASecondRotationIsRefusedWhicheverPartTheFirstHasReached) {
  Background first = ticking({"--rotate", "100ms", "-o", "t.hvt"});
  ASSERT_TRUE(comes_to_exist("t-0003.hvt"));
  expect_failure(hvtrace(record({"--rotate", "1s", "-d", "1ms", "-o", "t.hvt"})), "being written already");
  EXPECT_EQ(stop(first), 0) << first.output();
  expect_unbroken(named("t-"));
}

TEST_F(Writers, ARotationOverwritesAnOldSeriesButNotWhatAppearsMeanwhile) {
  prepare("echo old >t-0002.hvt; touch -d yesterday t-0002.hvt");
  const std::string script = R"(cp in.hvt t-0009.hvt; exec "$0" steady 200000)";
  Background first(command(
      record({"--rotate", "100ms", "-o", "t.hvt", "--", "sh", "-c", script, built("tests/traced-app")})));
  ASSERT_TRUE(comes_to_exist("t-0010.hvt"));
  EXPECT_EQ(stop(first), 0) << first.output();
  EXPECT_THAT(first.output(), HasSubstr("'t-0009.hvt' is another writer's"));
  EXPECT_TRUE(content("t-0009.hvt") == content("in.hvt"));
  Words parts = named("t-");
  std::erase(parts, "t-0009.hvt");
  expect_unbroken(parts);
}

TEST_F(Writers, SnapshotsThatFindOneFreeNameAtOnceGetOneEach) {
  Words patterns{folder / "t.hvt", folder / "t.txt"};
  std::array<std::future<std::string>, 8> writers;
  for (auto& writer : writers) {
    writer = std::async(std::launch::async, [paths = patterns]() mutable {
      open_first_free<GuardedOutputs>(paths)->finish();
      return paths.front();
    });
  }
  std::set<std::string> names;
  for (auto& writer : writers) names.insert(writer.get());
  EXPECT_EQ(names.size(), writers.size());
}

TEST_F(Writers, AnOutputThatIsAnInputIsRefused) {
  prepare(
      R"("$0" export in.hvt -o in.jsonl; mkdir all; "$0" export in.hvt -o all/in.ctf; ln in.hvt same.hvt)");
  const std::string before = content("in.jsonl") + content("all/in.ctf/hvtrace_stream_0");
  expect_failure(hvtrace({"export", "in.hvt", "-o", "same.hvt"}), "is the input", 2);
  expect_failure(shell(R"("$0" merge -i - -o in.jsonl <in.jsonl)"), "is the input", 2);
  for (const char* input : {"all", "all/in.ctf", "all/in.ctf/metadata"})
    expect_failure(hvtrace({"merge", "-i", input, "-o", "all/in.ctf"}), "is the input", 2);
  expect_failure(hvtrace({"export", "in.hvt", "-o", "t.ctf", "-o", "./t.ctf"}), "given twice", 2);
  EXPECT_TRUE(content("in.jsonl") + content("all/in.ctf/hvtrace_stream_0") == before);
  EXPECT_FALSE(exists("t.ctf"));
}

TEST_F(Writers, ACommandThatFailsLeavesAnOldCtfFolderAlone) {
  prepare(R"("$0" export in.hvt -o t.ctf; cp -r t.ctf copy)");
  expect_failure(hvtrace({"merge", "-i", "absent.json", "-o", "t.ctf"}), "absent.json");
  expect_success(shell("diff -r t.ctf copy"));
}

TEST_F(Writers, ADeletedOutputIsAnErrorAndIsSaved) {
  for (const char* mode : {"stream", "ring"}) {
    const Finished finished = record_around({"--mode", mode, "-o", "t.hvt", "-o", "kept.hvt"}, "rm t.hvt");
    EXPECT_EQ(finished.status, 1);
    EXPECT_THAT(finished.errors,
                HasSubstr("'t.hvt' was deleted while it was being written; its content is saved"));
    EXPECT_THAT(finished.errors, Not(HasSubstr("wrote t.hvt")));
    EXPECT_THAT(finished.errors, HasSubstr("wrote kept.hvt"));
  }
  EXPECT_EQ(ticks_in("t-saved.hvt"), 200U);
  EXPECT_EQ(ticks_in("t-saved-2.hvt"), 200U);
}

TEST_F(Writers, AReplacedOutputIsSavedAndItsSuccessorIsLeftAlone) {
  expect_failure(record_around({"-o", "t.hvt"}, "echo new >new; mv new t.hvt"), "'t.hvt' was replaced");
  EXPECT_EQ(content("t.hvt"), "new\n");
  EXPECT_EQ(ticks_in("t-saved.hvt"), 200U);
}

TEST_F(Writers, AMovedOutputIsNamedWhereItIs) {
  prepare("mkdir a");
  expect_failure(record_around({"-o", "a/t.hvt"}, "mv a b"), "/b/t.hvt'");
  EXPECT_EQ(ticks_in("b/t.hvt"), 200U);
}

TEST_F(Writers, AnOutputWhoseFolderIsGoneIsSaidToBeLost) {
  prepare("mkdir a");
  expect_failure(record_around({"-o", "a/t.hvt"}, "rm -r a"), "its content is lost");
}

TEST_F(Writers, AnOutputThatAnotherProgramEmptiedIsNotReportedAsWritten) {
  expect_failure(record_around({"-o", "t.hvt"}, "until [ -s t.hvt ]; do sleep 0.02; done; : >t.hvt"),
                 "another program changed 't.hvt'");
}

TEST_F(Writers, ADeletedCtfFolderIsSavedWhole) {
  const std::string script = "until [ -s t.ctf/hvtrace_stream_0 ]; do sleep 0.02; done; rm -r t.ctf";
  const Finished finished = record_around({"-o", "t.ctf", "-o", "kept.ctf"}, script);
  EXPECT_EQ(finished.status, 1);
  EXPECT_THAT(finished.errors, HasSubstr("'t.ctf' was deleted while it was being written"));
  expect_success(shell("diff -r t-saved.ctf kept.ctf"));
}

TEST_F(Writers, ADeletedPartIsSavedAndTheRotationGoesOn) {
  // The first part stays open until a record comes that is past its time, and until then there is none.
  const std::string script = R"(rm t-0001.hvt; exec "$0" steady 200000)";
  Background first(command(
      record({"--rotate", "500ms", "-o", "t.hvt", "--", "sh", "-c", script, built("tests/traced-app")})));
  ASSERT_TRUE(comes_to_exist("t-0003.hvt"));
  EXPECT_EQ(stop(first), 1);
  EXPECT_THAT(first.output(), Not(HasSubstr("wrote")));
  EXPECT_TRUE(exists("t-0001-saved.hvt"));
  expect_unbroken(named("t-"));
}

// It waits for its input while its output is deleted.
TEST_F(Writers, AMergeSavesEachDeletedOutput) {
  const Finished finished = shell(R"("$0" export in.hvt -o in.jsonl
      { until [ -e b.hvt ]; do sleep 0.02; done; rm a.hvt b.hvt; cat in.jsonl; } | "$0" merge -i - -o a.hvt -o b.hvt)");
  expect_failure(finished, "'b.hvt' was deleted");
  EXPECT_EQ(ticks_in("a-saved.hvt") + ticks_in("b-saved.hvt"), 200U);
}

TEST_F(SessionWriters, NoSessionOrSnapshotTakesASessionsFile) {
  expect_success(start("one", {"-o", "t.hvt"}));
  tick();
  expect_failure(start("two", {"-o", "t.hvt"}), "being written already");
  expect_failure(ask({"snapshot", "one", "-o", "t.hvt"}), "being written already");
  expect_success(ask({"stop", "one"}));
  // Now it would be the snapshot's own input.
  expect_failure(ask({"snapshot", "one", "-o", "t.hvt"}), "give the snapshot another name");
  EXPECT_EQ(ticks_in("t.hvt"), 100U);
  // A stopped session holds no lock.
  expect_success(start("two", {"-o", "t.hvt"}));
}

TEST_F(SessionWriters, ADeletedFileCanStillBeSnapshotAndStopSaysSo) {
  expect_success(start("one", {"-o", "t.hvt"}));
  tick();
  prepare("rm t.hvt");
  expect_success(ask({"snapshot", "one", "-o", "now.hvt"}));
  EXPECT_EQ(ticks_in("now.hvt"), 100U);
  expect_failure(ask({"stop", "one"}), "'t.hvt' was deleted");
  EXPECT_EQ(ticks_in("t-saved.hvt"), 100U);
}

TEST_F(SessionWriters, EachRunOfARotatingSessionHasFilesOfItsOwn) {
  expect_success(start("one", {"-o", "t.hvt", "--rotate", "1h"}));
  for (int again = 0; again < 2; ++again) {
    expect_success(ask({"stop", "one"}));
    expect_success(ask({"start", "one"}));
  }
  expect_success(ask({"stop", "one"}));
  EXPECT_EQ(named("t-").size(), 3U);
}

}  // namespace
}  // namespace hvtrace::test
