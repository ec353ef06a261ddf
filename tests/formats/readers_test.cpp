// Other tools write a trace, and hvtrace must read in it what their own readers do.
#include "base/text.hpp"
#include "formats/fixture.hpp"
#include "vm/guests.hpp"

namespace hvtrace::test {
namespace {

class Readers : public Formats {
 protected:
  // The script prints a time a line, in nanoseconds or in seconds with nine decimals.
  std::vector<Nanos> times_from(const std::string& script) {
    const std::string text = output(script + " | tr -d .");
    std::vector<Nanos> times;
    for (const std::string_view word : split(text, " \n")) times.emplace_back(std::stoll(std::string(word)));
    std::sort(times.begin(), times.end());
    return times;
  }
  static std::vector<Record> of_source(const Trace& trace, const std::string& source) {
    std::vector<Record> records = trace.records;
    std::erase_if(
        records, [&](const Record& one) { return one.source != source || one.name.starts_with("hvtrace:"); });
    return records;
  }
  static void expect_times(const std::vector<Record>& records, const std::vector<Nanos>& truth) {
    ASSERT_EQ(records.size(), truth.size());
    for (size_t i = 0; i < truth.size(); ++i) {
      ASSERT_LE(std::chrono::abs(records[i].time - truth[i]), records[i].error) << i;
      ASSERT_LE(records[i].error, 1us) << i;
    }
  }
  // Sorted, since times that were rounded may tie.
  static Words switches_in(const Trace& trace) {
    Words switches;
    for (const Record& record : trace.find("sched:sched_switch")) {
      switches.push_back(std::to_string(record.cpu) + " " + std::to_string(record.numbers.at("prev_pid")) +
                         " " + record.texts.at("next_comm") + " " +
                         std::to_string(record.numbers.at("next_pid")));
    }
    std::sort(switches.begin(), switches.end());
    return switches;
  }
};

// One recording by trace-cmd, in each form that it can take.
class TraceCmd : public Readers {
 protected:
  void record() {
    const TestGuest guest(test_image(folder, {"--file", "/usr/bin/trace-cmd=/bin/trace-cmd", "--file",
                                              beside_tests("record-ftrace") + "=/bin/record-ftrace"}),
                          {.cpus = 2});
    const Finished recorded = guest.shell("record-ftrace 2>/tmp/said || cat /tmp/said", 300s);
    put("archive", recorded.output);
    ASSERT_EQ(shell("base64 -d archive | tar -x").status, 0) << recorded.output;
    truth = times_from(
        "trace-cmd report -t trace.dat | sed -nE 's/.*\\[[0-9]+\\] +([0-9]+[.][0-9]{9}): .*/\\1/p'");
    ASSERT_GT(truth.size(), 20U);
    switches = switches_in(import("trace.dat"));
  }
  Trace expect_whole(const std::string& file) {
    Trace trace = import(file);
    expect_times(of_source(trace, "kernel"), truth);
    EXPECT_EQ(switches_in(trace), switches);
    EXPECT_EQ(trace.find("atrace:round", EventKind::kEnd).size(), 3U);
    return trace;
  }

  void check_texts() {
    for (const char* print : {"cat trace", "trace-cmd report", "trace-cmd report -t", "trace-cmd report -l",
                              "trace-cmd report -R"}) {
      SCOPED_TRACE(print);
      output(std::string(print) + " > text");
      expect_whole("text");
    }
    // This form counts from a start of its own.
    EXPECT_EQ(switches_in(import("latency")), switches);
  }

  void check_zlib() {
    SCOPED_TRACE("zlib");
    output("trace-cmd convert -i trace.dat -o plain.dat --file-version 6 --compression none && LD_PRELOAD=" +
           built("tests/libzlib-for-zstd.so") +
           " trace-cmd convert -i plain.dat -o zlib.dat --file-version 7 --compression zstd");
    std::string bytes = contents("zlib.dat");
    EXPECT_NE(bytes.find("\x78\x9c"), std::string::npos) << "no block is compressed with zlib";
    put("zlib.dat", bytes.replace(bytes.find("zstd"), 4, "zlib"));
    expect_whole("zlib.dat");
  }

  void check_perfetto() {
    SCOPED_TRACE("Perfetto");
    output("hvtrace merge -i trace.dat -o a.pftrace");
    expect_times(expect_whole("a.pftrace").find("sched:sched_switch"),
                 times_from("$QUERY a.pftrace 'select ts from sched' | tail -n +2"));
  }

  std::vector<Nanos> truth;
  Words switches;
};

TEST_F(TraceCmd, ItsTextsItsZlibAndOurPerfettoExportMatchItsReport) {
  NEEDS_PROGRAM("qemu-system-x86_64");
  NEEDS_PROGRAM("trace-cmd");
  NEEDS_PERFETTO();
  ASSERT_NO_FATAL_FAILURE(record());
  check_texts();
  check_zlib();
  check_perfetto();
}

TEST_F(Readers, PerfScriptMatchesPerf) {
  NEEDS_KERNEL();
  NEEDS_PROGRAM("perf");
  output("perf record -q -N -g -e cpu-clock -c 500000 -e sched:sched_process_exec -o perf.data " +
         built("tests/nested-calls"));
  const std::vector<Nanos> truth = times_from("perf script --ns -G -F time | tr -d :");
  const auto in_inner = parse_integer<int64_t>(trimmed(output("perf script -F ip,sym | grep -c ' inner$'")));
  ASSERT_GT(in_inner, 20);
  for (const char* options : {"", "--ns", "--ns --header -F +pid"}) {
    SCOPED_TRACE(options);
    output(std::string("perf script ") + options + " > text");
    const Trace trace = import("text");
    expect_times(trace.records, truth);
    const Words stacks = texts_of(trace.find("profile:sample"), "stack");
    EXPECT_EQ(std::count_if(stacks.begin(), stacks.end(),
                            [](const std::string& one) { return one.find("inner") != std::string::npos; }),
              in_inner);
  }
  EXPECT_THAT(output("hvtrace export t.hvt -o a.folded && cat a.folded"), HasSubstr("main;outer;inner"));
  EXPECT_THAT(refusal("hvtrace merge -o t.hvt -i perf.data"), HasSubstr("perf script"));
}

TEST_F(Readers, ChromiumsPerfettoTraceMatchesTheTraceProcessor) {
  NEEDS_PERFETTO();
  NEEDS_PROGRAM("chromium");
  output(
      "HOME=$PWD chromium --headless --no-sandbox --disable-gpu --disable-background-networking "
      "--user-data-dir=profile "
      "--host-resolver-rules='MAP * ~NOTFOUND' "
      "--trace-startup=loading,navigation,startup,v8 --trace-startup-format=proto "
      "--trace-startup-file=a.pftrace "
      "--trace-startup-duration=0 --dump-dom about:blank");
  const Trace trace = import("a.pftrace");
  EXPECT_EQ(malformed_in(trace), 0U);
  // The trace processor keeps some events of old kinds as raw ones, which are no slices to it.
  const std::vector<Nanos> truth = times_from(
      "$QUERY a.pftrace \"select ts from slice union all select ts from raw where name = "
      "'track_event.legacy_event'\" | tail -n +2");
  ASSERT_GT(truth.size(), 100U);
  std::vector<Record> starts = trace.records;
  std::erase_if(starts, [](const Record& one) {
    return one.kind == EventKind::kEnd || one.kind == EventKind::kCounter;
  });
  expect_times(starts, truth);
}

TEST_F(Readers, LttngsFunctionsMatchBabeltraceAndBecomeSlices) {
  NEEDS_PROGRAM("lttng-sessiond");
  NEEDS_PROGRAM("babeltrace2");
  output(beside_tests("record-ust") + " " + built("tests/nested-calls"));
  const Trace trace = import("ust");
  const auto by_babeltrace = [&](const std::string& event) {
    return times_from("babeltrace2 --clock-seconds ust | sed -nE 's/^.([0-9.]+).*:" + event + ": .*/\\1/p'");
  };
  expect_times(trace.find("function:*", EventKind::kBegin), by_babeltrace("func_entry"));
  expect_times(trace.find("function:*", EventKind::kEnd), by_babeltrace("func_exit"));
  EXPECT_EQ(trace.find("function:outer", EventKind::kEnd).size(), 3U);
  EXPECT_EQ(trace.find("function:inner", EventKind::kEnd).size(), 6U);
}

}  // namespace
}  // namespace hvtrace::test
