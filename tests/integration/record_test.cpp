// hvtrace on one machine, as a user runs it.
#include <gmock/gmock.h>
#include <sys/stat.h>

#include <set>

#include "base/unix_socket.hpp"
#include "support/needs.hpp"
#include "support/trace.hpp"

namespace hvtrace::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

class Recording : public testing::Test {
 protected:
  Trace record(const Words& options, const Words& command, int expected_status = 0) {
    result = run_hvtrace(Words{"record", "-o", path} + options + Words{"--"} + command);
    EXPECT_EQ(result.status, expected_status) << result.errors;
    Trace trace(path);
    EXPECT_TRUE(trace.complete);
    EXPECT_EQ(trace.inconsistencies(), "");
    return trace;
  }
  static Words app(const std::string& scene, int count = 0) {
    return {built("tests/traced-app"), scene, std::to_string(count)};
  }
  // One line, with a cause and a remedy.
  static void expect_refusal(const Finished& finished, int status, const std::string& cause) {
    EXPECT_EQ(finished.status, status) << finished.errors;
    EXPECT_THAT(finished.errors, testing::MatchesRegex("hvtrace: [^\n]*" + cause + "[^\n]*; [^\n]+\n"));
  }
  static std::vector<std::string> instances_of(Pid pid) {
    std::vector<std::string> names = list_folder("/sys/kernel/tracing/instances");
    std::erase_if(names,
                  [&](auto& name) { return !name.starts_with("hvtrace-" + std::to_string(raw(pid)) + "-"); });
    return names;
  }
  // A copy that any user can run, since the build folder may be closed to others.
  Words as_nobody() {
    ::chmod(folder.path().c_str(), 0777);
    run({"cp", built("bin/hvtrace"), folder / "hvtrace"});
    return Words{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", folder / "hvtrace"};
  }

  TempFolder folder;
  std::string path = folder / "t.hvt";
  Finished result;
};

TEST_F(Recording, KeepsEveryKindOfEventAndValue) {
  const Trace trace = record({"-e", "app:*", "-e", "mem:rss"}, app("kinds"));
  EXPECT_EQ(result.output, "evaluated 0\n");
  std::string order;
  for (const Record& record : trace.records)
    order += record.name + " " + std::string(name_of(record.kind)) + ",";
  EXPECT_EQ(
      order,
      "app:outer begin,app:inner begin,app:values instant,mem:rss counter,app:inner end,app:outer end,");
  EXPECT_EQ(trace.find("app:values").at(0).texts.at("long").size(), 4000U);
  EXPECT_THAT(result.errors, ContainsRegex("host +traced-app +6 +0 +0 "));

  const std::string lines = run_hvtrace({"dump", path, "--format", "jsonl"}).output;
  EXPECT_THAT(
      lines,
      ContainsRegex(R"(^\{"ts":[0-9]+,"err":[0-9]+,"machine":"host","source":"traced-app","kind":"begin",)"
                    R"("name":"app:outer","pid":[0-9]+,"tid":[0-9]+,"flow":77,"args":\{"rows":-5\}\})"));
  EXPECT_THAT(lines, HasSubstr(R"({"u":18446744073709551615,"f":1.5,"b":true,"e":3,"s":"a\"\n\u001b)"
                               "\xef\xbf\xbd"
                               R"(","bytes":"01fe")"));
  struct stat info {};
  ::stat(path.c_str(), &info);
  EXPECT_EQ(info.st_mode & 0777, 0600U);
}

TEST_F(Recording, StringsOfEveryLengthSurviveManyLapsOfTheRing) {
  const Trace trace = record({"-e", "app:*", "--buffer", "32KiB"}, app("strings", 10'000));
  const std::string letters = "abcdefghijklmnopqrstuvwxyz";
  const auto records = trace.find("app:words");
  // A lap holds about 450.
  EXPECT_GT(records.size(), 1000U);
  for (const Record& words : records) {
    const auto i = static_cast<size_t>(words.numbers.at("i"));
    ASSERT_EQ(words.texts.at("first"), letters.substr(i % 8, i % 19));
    ASSERT_EQ(words.texts.at("second"), letters.substr(i % 27));
  }
}

TEST_F(Recording, ThreadsThatComeAndGoLoseNothing) {
  const Trace trace = record({"-e", "app:*"}, app("threads", 500));
  std::map<Tid, int64_t> next;
  for (const Record& record : trace.find("app:tick")) ASSERT_EQ(record.numbers.at("i"), next[record.tid]++);
  EXPECT_EQ(next.size(), 100U);
  EXPECT_EQ(trace.status("host/traced-app").ledger, (Ledger{.produced = 50'000, .written = 50'000}));
}

TEST_F(Recording, AFullRingIsCountedAndMarked) {
  const Trace trace = record({"-e", "app:*", "--buffer", "4KiB"}, app("count", 100'000));
  const Ledger& ledger = trace.status("host/traced-app").ledger;
  EXPECT_EQ(ledger.produced, 100'000U);
  EXPECT_GT(ledger.lost, 0U);
  uint64_t marked = 0;
  for (const Record& marker : trace.find("hvtrace:lost"))
    marked += static_cast<uint64_t>(marker.numbers.at("count"));
  EXPECT_EQ(marked, ledger.lost);
  EXPECT_THAT(result.errors, HasSubstr("raise --buffer"));
}

TEST_F(Recording, AForkedChildIsASourceOfItsOwn) {
  std::map<Pid, int> ticks;
  const Trace trace = record({"-e", "app:*"}, app("fork", 100));
  for (const Record& record : trace.find("app:tick")) ++ticks[record.pid];
  EXPECT_THAT(ticks,
              testing::UnorderedElementsAre(testing::Pair(testing::_, 200), testing::Pair(testing::_, 100)));
  EXPECT_EQ(trace.find("app:parent").size(), 2U);
}

TEST_F(Recording, SignalHandlersAreRecordedOrCounted) {
  const Trace trace = record({"-e", "app:*", "--buffer", "16MiB"}, app("signals", 100'000));
  EXPECT_EQ(std::to_string(trace.status("host/traced-app").ledger.produced) + "\n", result.output);
  EXPECT_EQ(trace.find("app:tick").size(), 100'000U);
  EXPECT_THAT(trace.find("hvtrace:retrograde"), IsEmpty());
}

TEST_F(Recording, ACrashLosesNothingAndGivesStatusOne) {
  const Trace trace = record({"-e", "app:*"}, app("crash", 1000), 1);
  EXPECT_EQ(trace.find("app:tick").size(), 1000U);
  EXPECT_EQ(trace.status("host/traced-app").ending, Ending::kDied);
}

TEST_F(Recording, TwoRunAtOnce) {
  Background other(Words{built("bin/hvtrace"), "record", "-e", "app:*", "-o", folder / "other.hvt", "--"} +
                   app("steady", 300));
  EXPECT_EQ(record({"-e", "app:*"}, app("steady", 200)).find("app:tick").size(), 200U);
  ASSERT_EQ(other.process().wait(60s), 0);
  EXPECT_EQ(Trace(folder / "other.hvt").find("app:tick").size(), 300U);
}

TEST_F(Recording, FindsAProgramThatWasAlreadyRunning) {
  const Words environment{"XDG_RUNTIME_DIR=" + folder.path()};
  const Background running(app("steady", 100'000), environment);
  EXPECT_TRUE(eventually([&] {
    return run_hvtrace({"list", "app:*"}, environment).output == "host/traced-app\n  app:tick\n";
  }));
  EXPECT_TRUE(eventually([&] {
    return run_hvtrace({"record", "-e", "app:*", "-d", "1500ms", "-o", path}, environment).status == 0 &&
           !Trace(path).find("app:tick").empty();
  }));
}

TEST_F(Recording, KernelEventsHaveTypesNamesAndSymbols) {
  NEEDS_KERNEL();
  const Trace trace = record({"-e", "default", "-e", "raw_syscalls:sys_enter", "--buffer", "32MiB"},
                             {"sh", "-c", "/bin/sleep 0.05; :"});
  std::vector<Record> execs = trace.find("sched:sched_process_exec");
  std::erase_if(execs, [](const Record& record) { return record.texts.at("filename") != "/bin/sleep"; });
  ASSERT_THAT(execs, Not(IsEmpty()));
  const Tid sleeper = execs[0].tid;
  EXPECT_EQ(raw(execs[0].pid), raw(sleeper));
  EXPECT_EQ(trace.catalog.thread(kHostMachine, sleeper)->name, "sleep");
  std::set<std::string> symbols;
  for (const Record& record : trace.records) {
    for (const char* field : {"id", "prev_state"}) {
      if (record.tid == sleeper && record.texts.contains(field)) symbols.insert(record.texts.at(field));
    }
  }
  EXPECT_THAT(symbols, testing::IsSupersetOf({"clock_nanosleep", "exit_group", "S"}));
  EXPECT_EQ(trace.status("host/kernel").ledger.malformed, 0U);
}

TEST_F(Recording, KernelOverrunsBecomeLostMarkers) {
  NEEDS_KERNEL();
  const Trace trace = record({"-e", "raw_syscalls:sys_enter", "--buffer", "8KiB"},
                             {"dd", "if=/dev/zero", "of=/dev/null", "bs=1", "count=100000"});
  EXPECT_GE(trace.status("host/kernel").ledger.produced, 200'000U);
  EXPECT_THAT(trace.find("hvtrace:lost"), Not(IsEmpty()));
}

TEST_F(Recording, CtrlCEndsItCleanly) {
  NEEDS_KERNEL();
  Background recorder({built("bin/hvtrace"), "record", "-o", path});
  ASSERT_TRUE(eventually([&] { return !read_file(path).value_or("").empty(); }));
  EXPECT_THAT(instances_of(recorder.process().pid()), Not(IsEmpty()));
  EXPECT_EQ(recorder.interrupt(), 0);
  EXPECT_TRUE(Trace(path).complete);
  EXPECT_THAT(instances_of(recorder.process().pid()), IsEmpty());
}

TEST_F(Recording, KillNineLeavesAReadableFileAndTheNextRunCleansUp) {
  NEEDS_KERNEL();
  Background recorder({built("bin/hvtrace"), "record", "-o", path});
  ASSERT_TRUE(eventually([&] { return ::access(path.c_str(), F_OK) == 0 && !Trace(path).records.empty(); }));
  recorder.process().signal(SIGKILL);
  recorder.process().wait();
  const std::string info = run_hvtrace({"info", path, "--json"}).output;
  EXPECT_THAT(info, HasSubstr(R"("complete": false)"));
  const Trace left(path);
  const auto from_kernel = [](const Record& record) {
    return record.source == "kernel" && !record.name.starts_with("hvtrace:");
  };
  const auto count = std::count_if(left.records.begin(), left.records.end(), from_kernel);
  EXPECT_THAT(info, HasSubstr(R"("records": )" + std::to_string(count) + ","));
  record({}, {"true"});
  EXPECT_THAT(instances_of(recorder.process().pid()), IsEmpty());
}

TEST_F(Recording, WithoutPrivilegesTheKernelIsAWarningUnlessAskedFor) {
  const Words hvtrace = ::geteuid() == 0 ? as_nobody() : Words{built("bin/hvtrace")};
  SKIP_UNLESS(::geteuid() == 0 || !can_trace_kernel(), "this user may trace the kernel");
  result = run(hvtrace + Words{"record", "-o", path, "-d", "10ms"});
  EXPECT_EQ(result.status, 0) << result.errors;
  EXPECT_THAT(result.errors, ContainsRegex("warning: recording without kernel events: .*run as root"));
  expect_refusal(run(hvtrace + Words{"record", "-o", path, "-e", "sched:*"}), 1, "cannot record 'sched:\\*'");
}

TEST_F(Recording, UnderSudoTheCommandAndTheOutputAreTheCallers) {
  SKIP_UNLESS(::geteuid() == 0, "needs root");
  ASSERT_EQ(::chown(folder.path().c_str(), 65534, 65534), 0);
  result = run_hvtrace({"record", "--no-kernel", "-o", path, "--", "id", "-u"},
                       {"SUDO_UID=65534", "SUDO_GID=65534"});
  EXPECT_EQ(result.output, "65534\n");
  struct stat info {};
  ::stat(path.c_str(), &info);
  EXPECT_EQ(info.st_uid, 65534U);
}

TEST_F(Recording, AFailedWriteSaysWhatReachedTheDisk) {
  NEEDS_KERNEL();
  result = run({"prlimit", "--fsize=40000", built("bin/hvtrace"), "record", "-e", "raw_syscalls:*", "-o",
                path, "--", "dd", "if=/dev/zero", "of=/dev/null", "bs=1"});
  EXPECT_EQ(result.status, 1);
  std::erase(result.errors, ',');
  const Trace trace(path);
  EXPECT_EQ(trace.inconsistencies(), "");
  EXPECT_THAT(
      result.errors,
      HasSubstr("has the first " + std::to_string(trace.status("host/kernel").ledger.written) + " records"));
}

TEST_F(Recording, OneThatCannotStartLeavesTheOutputAsItWas) {
  write_file(path, "precious");
  const Words start{"record", "-o", path, "-o", folder / "new.pftrace"};
  expect_refusal(run_hvtrace(start + Words{"--vm", "unix:" + folder / "none.sock"}), 1, "cannot connect");
  expect_refusal(run_hvtrace(start + Words{"--", "no-such-program"}), 1, "cannot run");
  expect_refusal(run_hvtrace(start + Words{"-o", folder / "no/such/folder.hvt"}), 1, "cannot write");
  expect_refusal(run_hvtrace(start + Words{"-o", "trace.xyz"}), 2, "cannot tell the format");
  expect_refusal(run_hvtrace(start + Words{"-d", "10"}), 2, "not a duration");
  write_file(folder / "log.txt", "[1.5] a line\n");
  expect_refusal(run_hvtrace(start + Words{"--dsp-log", folder / "log.txt,name=a", "-o", folder / "log.txt"}),
                 2, "is the input");
  expect_refusal(run_hvtrace(start + Words{"--bogus"}), 2, "--bogus");
  expect_refusal(run_hvtrace(start + Words{"-e", "sched:sched_swtich"}), 1, "sched_swtich");
  EXPECT_EQ(read_file(path), "precious");
  EXPECT_FALSE(read_file(folder / "new.pftrace"));
}

TEST_F(Recording, ReadersRefuseWhatIsNotTheirs) {
  expect_refusal(run_hvtrace({"info", path}), 1, "No such file");
  write_file(path, "some text, and enough of it\n");
  expect_refusal(run_hvtrace({"dump", path}), 1, "not an hvtrace trace");
  write_file(path, std::string("\x89HVT\r\n\x1a\n\x63\0\0\0", 12));
  expect_refusal(run_hvtrace({"export", path, "-o", folder / "t.pftrace"}), 1, "format version 99");
  record({"--no-kernel"}, {"true"});
  expect_refusal(run_hvtrace({"export", path, "-o", path}), 2, "is the input");
}

TEST_F(Recording, APatternThatMatchedNothingIsAWarning) {
  record({"-e", "app:tikc"}, app("count", 1));
  EXPECT_THAT(result.errors, HasSubstr("warning: no event matched 'app:tikc'"));
}

TEST_F(Recording, ShowsAStatusLineOnATerminalOnly) {
  NEEDS_PROGRAM("script");
  result =
      run({"script", "-qec", built("bin/hvtrace") + " record --no-kernel -d 1s -o " + path, "/dev/null"});
  EXPECT_THAT(result.output, HasSubstr("0 lost  0 late  (Ctrl-C stops)"));
  record({"--no-kernel"}, {"sleep", "0.4"});
  EXPECT_THAT(result.errors, Not(HasSubstr("\r")));
}

}  // namespace
}  // namespace hvtrace::test
