// --slice as a user gives it: on this machine's tracefs, through the service, in a guest, and on files.
#include "base/text.hpp"
#include "support/service.hpp"
#include "vm/fixture.hpp"

namespace hvtrace::test {
namespace {

// Each record in turn: "+" or "-", and the value of `field` or the reason for a missed end.
std::string outline_of(const Trace& trace, const std::string& pattern, const std::string& field) {
  std::string text;
  for (const Record& record : trace.find(pattern)) {
    text += std::string(text.empty() ? "" : " ") + (record.kind == EventKind::kBegin ? "+" : "-");
    for (const std::string& key : {field, std::string("missed_end")}) {
      if (record.texts.contains(key)) {
        text += record.texts.at(key);
      } else if (record.numbers.contains(key)) {
        text += std::to_string(record.numbers.at(key));
      }
    }
  }
  return text;
}

constexpr const char* kSixQueries =
    "+SELECT 0 - +SELECT 1 - +SELECT 2 -began again +SELECT 3 - +SELECT 4 - +SELECT 5 -thread exited";

class Slices : public VmTest {
 protected:
  // A probe is on a file, so each test has a copy of its own.
  void SetUp() override { ASSERT_EQ(run({"cp", built("tests/probed-app"), app}).status, 0); }

  Trace record(const Words& options, const std::string& scene, int count) {
    const Finished finished = run_hvtrace(Words{"record", "--no-kernel", "-o", path} + options +
                                          Words{"--", app, scene, std::to_string(count)});
    EXPECT_EQ(finished.status, 0) << finished.errors;
    errors = finished.errors;
    Trace trace(path);
    EXPECT_EQ(trace.inconsistencies(), "");
    return trace;
  }

  const std::string app = folder / "probed-app";
  const std::string queries = "query=usdt:" + app + ":query__start..query__done sql=arg0:string";
  const std::string calls = "f=uprobe:" + app + ":descend depth=$arg1:s32 result=$retval:s32";
  std::string errors;
};

TEST_F(Slices, BadOnesAreRefused) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "has no name"},
      {"uprobe:/bin/sh:main", "has no name"},
      {"a*=kprobe:f", "bad name"},
      {"a=uretprobe:/bin/sh:main", "no known form"},
      {"a=uprobe:sh:main", "full path"},
      {"a=kprobe:f+4", "has an offset"},
      {"a=kprobe:f\n-:others", "control character"},
      {"a=kprobe:f x=1;-:others", "';'"},
      {"a=kprobe:f x=$arg1 x=$arg2", "has it twice"},
      {"a=usdt:/bin/sh:start", "two of its probes"},
      {"a=usdt:/bin/sh:start..", "empty"},
      {"a=syscall:a/b", "no system call"},
      {"a=event:a:b", "two events"},
      {"a=event:|..a:b", "bad pattern"},
      {"a=event:a..b key=x,y..z", "unequal"},
      {"a=event:host/a..db1/b", "add key=FIELD"},
      {"a=event:a.." + std::string(2000, 'b'), "1,900 bytes"}};
  for (const auto& [text, cause] : cases) {
    const Finished finished = run_hvtrace({"record", "-o", path, "-d", "1ms", "--slice", text});
    EXPECT_EQ(finished.status, 2) << text;
    EXPECT_THAT(finished.errors, HasSubstr(cause));
  }
}

TEST_F(Slices, WhatTheMachineLacksIsAnError) {
  NEEDS_KERNEL();
  const std::vector<std::pair<std::string, std::string>> cases{
      {"a=usdt:" + app + ":query_start..query__done", "did you mean 'query__start'?"},
      {"a=usdt:" + app + ":query__start..query__done x=arg2", "up to arg1"},
      {"a=usdt:" + app + ":query__start..query__done x=arg0:nonsense", "the kernel says"},
      {"a=uprobe:" + app + ":ascend", "defines no function 'ascend'"},
      {"a=syscall:fsnyc", "did you mean"}};
  for (const auto& [text, cause] : cases) {
    const Finished finished = run_hvtrace({"record", "-o", path, "-d", "1ms", "--slice", text});
    EXPECT_EQ(finished.status, 1) << text;
    EXPECT_THAT(finished.errors, HasSubstr(cause));
  }
  EXPECT_THAT(read_file("/sys/kernel/tracing/uprobe_events").value_or(""), Not(HasSubstr(app)));
  record({"--slice", queries, "--slice", "db1/other=syscall:fsync"}, "recurse", 1);
  EXPECT_THAT(errors, HasSubstr("no slice:query began on host"));
  EXPECT_THAT(errors, HasSubstr("no slice:other began, since its machine was not recorded"));
}

TEST_F(Slices, AFailedQuerySwallowsNoOtherAndHasNoDuration) {
  NEEDS_KERNEL();
  const Trace trace = record({"--slice", queries + " rows=end.arg0"}, "queries", 6);
  EXPECT_EQ(outline_of(trace, "*", "sql"), kSixQueries);
  EXPECT_EQ(outline_of(trace, "*", "rows"), "+ -1000 + --1 + -began again + -1000 + --4 + -thread exited");
  EXPECT_THAT(run_hvtrace({"agg", path, "count()", "--where", "dur >= 2ms"}).output, ContainsRegex("\\b4\n"));

  const std::string with_aborts = "query=usdt:" + app + ":app:query__start..query__done,query__abort n=arg1";
  EXPECT_EQ(outline_of(record({"--slice", with_aborts}, "queries", 3), "*", "n"), "+0 - +1 - +2 -");
}

TEST_F(Slices, ALineFromAWindowsFileReadsLikeAnyOther) {
  NEEDS_KERNEL();
  const Trace trace =
      record({"--slice", " " + queries + "\r\n", "--probe", "usdt:" + app + ":query__abort\r"}, "queries", 6);
  EXPECT_EQ(outline_of(trace, "slice:query", "sql"), kSixQueries);
  EXPECT_FALSE(trace.find("probe:query__abort").empty());
}

TEST_F(Slices, ASemaphoreIsSetInAProgramThatAlreadyRuns) {
  NEEDS_KERNEL();
  const Background server({app, "queries", "1000000"});
  start({"--no-kernel", "--slice", queries});
  ASSERT_TRUE(wait_for("slice:query", 6));
  EXPECT_THAT(stop().find("slice:query").at(0).texts.at("sql"), HasSubstr("SELECT "));
}

TEST_F(Slices, AConditionSeesTheSlicesAndNotTheirProbes) {
  NEEDS_KERNEL();
  const Trace trace =
      record({"--slice", queries, "--where", "dur > 1ms && args.sql == 'SELECT 3'"}, "queries", 6);
  EXPECT_EQ(outline_of(trace, "*", "sql"), "+SELECT 3 -");
}

TEST_F(Slices, AStaticProbesArgumentsKeepTheirTypes) {
  NEEDS_KERNEL();
  const Trace trace = record(
      {"--probe", "usdt:" + app + ":kinds a=arg0 b=arg1 c=arg2 d=arg3:string e=+8(arg4):s32"}, "kinds", 3);
  const Record probe = trace.find("probe:kinds").at(0);
  for (const auto& [field, value] : {std::pair("a", -3), {"b", -77}, {"c", -5}, {"e", -77}})
    EXPECT_EQ(probe.numbers.at(field), value) << field;
  EXPECT_EQ(probe.texts.at("d"), "kinds");
}

TEST_F(Slices, AFunctionRecursesAndMissesReturns) {
  NEEDS_KERNEL();
  const Trace recursion = record({"--slice", calls}, "recurse", 2);
  EXPECT_EQ(outline_of(recursion, "*", "depth"), "+2 +1 +0 - - -");
  EXPECT_EQ(outline_of(recursion, "*", "result"), "+ + + -0 -1 -2");
  EXPECT_EQ(outline_of(record({"--slice", calls}, "jump", 1), "*", "depth"), "+1 +0 -unwound -unwound +0 -");
  EXPECT_EQ(outline_of(record({"--slice", calls}, "exit", 1), "*", "depth"), "+0 -thread exited");
}

TEST_F(Slices, TheKernelsReturnProbeServesATailCall) {
  NEEDS_KERNEL();
  const Trace trace = record({"--slice", "f=uprobe:" + app + ":hand_over result=$retval:s32"}, "tail", 2);
  EXPECT_EQ(outline_of(trace, "*", "result"), "+ -2");
  EXPECT_THAT(errors, HasSubstr("a slice on hand_over needs the kernel's return probe"));
}

#if defined(__x86_64__)
// With the kernel's return probe, the program would be terminated.
TEST_F(Slices, AnExceptionLeavesAFunctionUnharmed) {
  NEEDS_KERNEL();
  EXPECT_EQ(outline_of(record({"--slice", calls}, "throw", 1), "*", "depth"), "+0 -unwound +0 -");
}
#endif

TEST_F(Slices, SystemCallsAreNamedAndReplaceTheirEvents) {
  NEEDS_KERNEL();
  for (const bool asked : {false, true}) {
    start(Words{"--slice", "io=syscall:readah*", "-e", asked ? "syscalls:*_readahead" : "none"} +
          Words{"--", app, "calls", "2"});
    Trace trace = finish();
    // Other tests make this call too.
    std::erase_if(trace.records, [&](const Record& record) {
      const ThreadName* thread = trace.catalog.thread(kHostMachine, record.tid);
      return thread == nullptr || thread->name != "probed-app";
    });
    EXPECT_EQ(outline_of(trace, "slice:io", "call"), "+readahead - +readahead -");
    EXPECT_EQ(outline_of(trace, "slice:io", "ret"), "+ --9 + --9");
    EXPECT_EQ(trace.records.size(), asked ? 8U : 4U);
  }
}

TEST_F(Slices, AKeyPairsThreadsWhileRecordingAndInAFile) {
  NEEDS_KERNEL();
  const Words probes{"--probe", "usdt:" + app + ":job__queued id=arg0", "--probe",
                     "usdt:" + app + ":job__done id=arg0 twice=arg1"};
  const Words slice{"--slice", "job=event:probe:job__queued..probe:job__done key=id"};
  const Trace live = record(probes + slice, "jobs", 5);
  record(probes, "jobs", 5);
  EXPECT_EQ(run_hvtrace(Words{"export", path, "-o", folder / "out.hvt", "-o", folder / "out.pftrace"} + slice)
                .errors,
            "");
  const Trace exported(folder / "out.hvt");
  EXPECT_EQ(exported.inconsistencies(), "");
  for (const Trace* trace : {&live, &exported}) {
    const std::vector<Record> spans = trace->find("slice:job", EventKind::kSpan);
    ASSERT_EQ(spans.size(), 5U);
    for (size_t id = 0; id < 5; ++id) {
      EXPECT_EQ(spans[id].time, trace->find("probe:job__queued").at(id).time);
      EXPECT_EQ(spans[id].end(), trace->find("probe:job__done").at(4 - id).time);
      EXPECT_EQ(spans[id].numbers.at("twice"), 2 * spans[id].numbers.at("id"));
    }
  }
  const Finished dumped =
      run_hvtrace(Words{"dump", path, "-e", "slice:*", "--where", "args.twice > 4"} + slice);
  EXPECT_EQ(split(dumped.output, "\n").size(), 2U);
  EXPECT_EQ(dumped.errors, "");
  EXPECT_THAT(run_hvtrace(Words{"agg", path, "sum(twice)", "-e", "slice:job"} + slice).output,
              HasSubstr("20"));
  EXPECT_THAT(run_hvtrace({"dump", path, "--slice", "a=event:job__queued..job__done key=none"}).errors,
              HasSubstr("has no field 'none'"));
  EXPECT_EQ(run_hvtrace({"dump", path, "--slice", queries}).status, 2);
}

TEST_F(Slices, AProgramsEventsNeedNoKernelAndNoPattern) {
  start({"--no-kernel", "-e", "none", "--slice", "gap=event:app:tick..app:tick", "--",
         built("tests/traced-app"), "count", "3"});
  EXPECT_EQ(outline_of(finish(), "slice:gap", "i"), "+0 -1 +1 -2 +2");
}

TEST_F(Slices, AQueryThatHangsFiresATrigger) {
  NEEDS_KERNEL();
  const std::string condition = "name == 'slice:query' && dur > 100ms";
  record({"--slice", queries, "--snapshot-on", condition, "--stop-on", condition, "--after", "1ms"}, "slow",
         600'000);
  EXPECT_THAT(errors, HasSubstr("t-0001.hvt, on host/slice:query, which is still open"));
  EXPECT_THAT(errors, Not(HasSubstr("t-0002")));
  EXPECT_EQ(outline_of(Trace(folder / "t-0001.hvt"), "slice:*", "sql").substr(0, 9), "+SELECT 0");
}

TEST_F(Slices, SessionsOfTheServiceEachGetTheirOwn) {
  NEEDS_KERNEL();
  const Service service;
  const std::string same_name = "query=usdt:" + app + ":query__start..query__abort sql=arg1";
  const std::map<std::string, Words> sessions{{"first", {"--no-kernel", "--slice", queries}},
                                              {"equal", {"-e", "sched:*", "--slice", queries}},
                                              {"other", {"--no-kernel", "--slice", same_name}},
                                              {"none", {"--stop-on", "name == 'slice:query'"}}};
  for (const auto& [name, options] : sessions) {
    const Finished started = service.hvtrace(Words{"start", name, "-o", name + ".hvt"} + options);
    ASSERT_EQ(started.status, 0) << started.errors;
    EXPECT_EQ(started.errors.find("can never fire") != std::string::npos, name == "none") << started.errors;
  }
  const auto stop_and_read = [&](const std::string& name) {
    EXPECT_EQ(service.hvtrace({"stop", name}).status, 0);
    Trace trace(service.folder() / (name + ".hvt"));
    EXPECT_EQ(trace.inconsistencies(), "");
    EXPECT_THAT(trace.find("probe:*"), IsEmpty());
    return trace;
  };
  run({app, "queries", "6"});
  EXPECT_EQ(outline_of(stop_and_read("equal"), "slice:*", "sql"), kSixQueries);
  EXPECT_THAT(stop_and_read("none").find("slice:*"), IsEmpty());
  EXPECT_THAT(outline_of(stop_and_read("other"), "slice:*", "sql"), HasSubstr("+1 -began again +2 - +3"));
  run({app, "queries", "1"});
  const Trace first = stop_and_read("first");
  EXPECT_EQ(outline_of(first, "slice:*", "sql"), std::string(kSixQueries) + " +SELECT 0 -");
  EXPECT_THAT(first.find("sched:*"), IsEmpty());
}

TEST_F(Slices, TheServiceTakesThemFromRootAlone) {
  NEEDS_KERNEL();
  NEEDS_PROGRAM("setpriv");
  const Service service({"--group", "daemon"});
  // The checkout may be closed to other users.
  const std::string hvtrace = service.folder() / "hvtrace";
  ASSERT_EQ(run({"cp", built("bin/hvtrace"), hvtrace}).status, 0);
  const auto as = [&](const std::string& groups, const Words& arguments) {
    return run(Words{"setpriv", "--reuid=65534", "--regid=65534", groups, "env", "-C",
                     service.folder().path(), hvtrace} +
                   arguments,
               service.environment())
        .errors;
  };
  for (const char* groups : {"--clear-groups", "--groups=1"})
    EXPECT_THAT(as(groups, {"start", "mine", "--slice", "a=syscall:fsync"}),
                HasSubstr("--slice from root alone"));
  EXPECT_THAT(as("--groups=1", {"list", "db1/usdt:/bin/sh"}), HasSubstr("for root alone"));
}

TEST_F(Slices, ABeginCanHaveAStack) {
  NEEDS_KERNEL();
  const Trace trace = record({"--slice", "io=syscall:readahead", "--stack", "slice:io"}, "calls", 1);
  EXPECT_THAT(trace.find("slice:io", EventKind::kBegin).at(0).texts.at("stack"), HasSubstr("syscall"));
}

TEST_F(Slices, AGuestHasEveryFormAndListsItsProbes) {
  NEEDS_PROGRAM("qemu-system-x86_64");
  NEEDS_PROGRAM("busybox");
  const TestGuest guest(test_image(folder, {"--file", app + "=/bin/app"}));
  const Words vm{"--vm", guest.address("g")};
  start(vm + Words{"-e", "g/default", "--slice",
                   "g/query=usdt:/bin/app:query__start..query__done sql=arg0:string", "--slice",
                   "g/f=uprobe:/bin/app:descend depth=$arg1:s32", "--slice",
                   "g/sleep=kprobe:hrtimer_nanosleep ns=$arg1:s64 result=$retval:s64", "--slice",
                   "g/io=syscall:readahead", "--slice", "g/soft=event:softirq_entry..softirq_exit"});
  EXPECT_EQ(
      guest.shell("app queries 6 && app recurse 1 && app throw 1 && app calls 1 && app sleep 30").status, 0);
  Trace trace = stop();
  EXPECT_EQ(outline_of(trace, "g/slice:query", "sql"), kSixQueries);
  EXPECT_THAT(outline_of(trace, "g/slice:f", "depth"), testing::StartsWith("+1 +0 - - +0 -unwound +0 - "));
  EXPECT_EQ(outline_of(trace, "g/slice:io", "call"), "+readahead -");
  EXPECT_GT(trace.find("g/slice:soft", EventKind::kEnd).size(), 10U);
  // By default the kernel would follow only ten of these at once.
  const Finished sleeps = run_hvtrace({"agg", path, "count()", "-e", "slice:sleep", "--where",
                                       "args.ns == 300000000 && dur > 250ms && args.result == 0"});
  EXPECT_THAT(sleeps.output, ContainsRegex("\\b30\n"));
  EXPECT_EQ(guest.shell("cat /sys/kernel/tracing/[ku]probe_events").output, "");

  const Words list = Words{"list", "usdt:/bin/app:*start"} + vm;
  const std::string line = "g/usdt:/bin/app:app:query__start arg0:u64 arg1:s32\n";
  EXPECT_EQ(run_hvtrace(list).output, line);
  const Service service(vm);
  ASSERT_EQ(service.hvtrace({"start", "holder", "-e", "g/sched:*"}).status, 0);
  EXPECT_TRUE(eventually([&] { return service.hvtrace(list).output == line; }));
  EXPECT_THAT(service.hvtrace(Words{"list", "/bin/none"} + vm).errors,
              HasSubstr("g: cannot open '/bin/none'"));
}

}  // namespace
}  // namespace hvtrace::test
