// The OpenCL layer under the real loader: on PoCL, and on a driver with faults.
#include <gmock/gmock.h>

#include <filesystem>
#include <future>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "base/text.hpp"
#include "devices/recorder.hpp"
#include "support/needs.hpp"
#include "support/requests.hpp"

namespace hvtrace::test {
namespace {

using testing::HasSubstr;

constexpr const char* kPoclFile = "/etc/OpenCL/vendors/pocl.icd";

Words app(const Words& arguments) { return Words{built("tests/opencl-app")} + arguments; }
Words on_pocl() { return {std::string("OCL_ICD_VENDORS=") + kPoclFile}; }
Words with_fault(const std::string& fault) {
  return {"OCL_ICD_VENDORS=" + built("tests/libfaulty-icd.so"), "FAULT=" + fault};
}

// A command under `record --opencl`.
struct Traced {
  Traced(const Words& command, const Words& environment, const Words& options = {})
      : finished(run_hvtrace(Words{"record", "--no-kernel", "--opencl", "-o", folder / "t.hvt"} + options +
                                 Words{"--"} + command,
                             environment)),
        trace(folder / "t.hvt") {
    EXPECT_EQ(finished.status, 0) << finished.errors;
    EXPECT_EQ(trace.inconsistencies(), "");
  }

  std::vector<Record> spans(const std::string& name = "*") const {
    return trace.find("opencl:" + name, EventKind::kSpan);
  }
  const SourceStatus& device() const { return trace.status("host/OpenCL *"); }

  // The enqueue call of every span: there is one, and it began first.
  void check_flows() const {
    std::map<uint64_t, Record> calls;
    for (const Record& call : trace.find("opencl:clEnqueue*", EventKind::kBegin))
      calls.emplace(call.flow, call);
    for (const Record& span : spans()) {
      const auto call = calls.find(span.flow);
      ASSERT_NE(call, calls.end()) << span.name;
      ASSERT_GE(span.time + span.error, call->second.time) << span.name;
      ASSERT_GT(span.numbers.at("queued"), 0);
      ASSERT_LE(span.numbers.at("queued"), span.numbers.at("submitted"));
      ASSERT_LE(span.numbers.at("submitted"), span.time.count());
      calls.erase(call);
    }
  }

  // Against what the faulty driver printed. Returns how many spans have that name.
  size_t check_truth(const std::string& name, Nanos widest_bound) const {
    std::vector<Record> found = spans(name);
    std::ranges::sort(found, {}, &Record::flow);
    std::istringstream lines(finished.output);
    size_t count = 0;
    for (std::string word; lines >> word;) {
      int64_t start = 0;
      int64_t end = 0;
      if (word != name || !(lines >> start >> end) || count++ >= found.size()) continue;
      const Record& span = found[count - 1];
      EXPECT_TRUE(is_within_bound(span, {Nanos{start}, Nanos{start}})) << count;
      EXPECT_LE(std::chrono::abs(span.end() - Nanos{end}), span.error) << count;
      EXPECT_LT(span.error, widest_bound) << count;
    }
    EXPECT_EQ(found.size(), count) << name;
    return count;
  }

  void check_nobody_waited() const {
    EXPECT_EQ(records_of(trace, "OpenCL", "hvtrace:stalled").size(), 0U);
    EXPECT_EQ(device().ledger.late, 0U);
  }

  size_t printed(std::string_view label) const {
    return std::stoul(std::string(word_after(finished.output, label)));
  }

  TempFolder folder;
  Finished finished;
  Trace trace;
};

class Pocl : public testing::Test {
 protected:
  void SetUp() override {
    if (read_file(kPoclFile)) return;
    ASSERT_EQ(std::getenv("CI"), nullptr) << "PoCL is not installed";
    GTEST_SKIP() << "PoCL is not installed";
  }
};

TEST_F(Pocl, EveryEnqueueCallIsASliceAndASpanWithItsSize) {
  const Traced run(app({"every-call"}), on_pocl());
  std::map<std::string, int64_t> bytes;
  for (const Record& span : run.spans())
    bytes[span.name.substr(7)] = span.numbers.contains("bytes") ? span.numbers.at("bytes") : 0;
  EXPECT_EQ(bytes, (std::map<std::string, int64_t>{{"WriteBuffer", 100},
                                                   {"ReadBuffer", 101},
                                                   {"CopyBuffer", 102},
                                                   {"FillBuffer", 103},
                                                   {"MapBuffer", 104},
                                                   {"WriteBufferRect", 105},
                                                   {"ReadBufferRect", 106},
                                                   {"CopyBufferRect", 107},
                                                   {"SVMMemFill", 108},
                                                   {"SVMMemcpy", 109},
                                                   {"SVMMap", 110},
                                                   {"WriteImage", 8},
                                                   {"ReadImage", 16},
                                                   {"FillImage", 24},
                                                   {"CopyImage", 32},
                                                   {"CopyImageToBuffer", 40},
                                                   {"CopyBufferToImage", 48},
                                                   {"MapImage", 56},
                                                   {"UnmapMemObject", 0},
                                                   {"MigrateMemObjects", 0},
                                                   {"SVMUnmap", 0},
                                                   {"SVMMigrateMem", 0},
                                                   {"SVMFree", 0},
                                                   {"count", 0},
                                                   {"good", 0},
                                                   {"NativeKernel", 0},
                                                   {"MarkerWithWaitList", 0},
                                                   {"BarrierWithWaitList", 0},
                                                   {"Barrier", 0},
                                                   {"Marker", 0}}));
  EXPECT_EQ(run.trace.find("opencl:clEnqueue*", EventKind::kBegin).size(), run.spans().size());
  run.check_flows();
  EXPECT_THAT(run.spans("count").at(0).numbers,
              testing::IsSupersetOf(std::map<std::string, int64_t>{
                  {"global_x", 8}, {"global_y", 6}, {"global_z", 1}, {"local_x", 4}, {"local_y", 2}}));
  for (const char* call :
       {"opencl:clBuildProgram", "opencl:clFlush", "opencl:clWaitForEvents", "opencl:clFinish"}) {
    EXPECT_EQ(run.trace.find(call, EventKind::kEnd).size(), 1U) << call;
  }
}

TEST_F(Pocl, TheProgramSeesNoDifference) {
  const Finished alone = run(app({"introspect"}), on_pocl());
  const Traced traced(app({"introspect"}), on_pocl());
  EXPECT_THAT(alone.output, HasSubstr("profile -7"));
  EXPECT_EQ(traced.finished.output, alone.output);
  EXPECT_EQ(traced.spans().size(), 9U);
}

TEST_F(Pocl, SeveralDevicesQueuesAndThreads) {
  const Traced run(app({"threads"}), on_pocl() + Words{"POCL_DEVICES=pthread pthread"});
  std::map<LaneId, size_t> lanes;
  std::set<SourceId> devices;
  for (const Record& span : run.spans("good")) {
    ++lanes[span.lane];
    devices.insert(run.trace.catalog.lane(span.lane).source);
  }
  std::multiset<size_t> counts;
  for (const auto& [lane, count] : lanes) counts.insert(count);
  EXPECT_THAT(counts, testing::ElementsAre(1000, 1000, 1000, 1000, 2000, 2000));
  EXPECT_EQ(devices.size(), 2U);
  EXPECT_EQ(records_of(run.trace, "OpenCL", "hvtrace:retrograde").size(), 0U);
  run.check_flows();
}

TEST_F(Pocl, EachCommandOfAProgramThatCrashesIsASpanOrIsCounted) {
  const Words any_status{"sh", "-c", R"("$@"; true)", "sh"};
  for (const std::string how : {"_exit", "abort", "kill", "kernel"}) {
    SCOPED_TRACE(how);
    const Traced run(any_status + app({"end-abruptly", how}), on_pocl());
    const uint64_t commands = how == "kernel" ? 104 : 103;
    EXPECT_EQ(run.device().ending, Ending::kDied);
    EXPECT_EQ(run.device().ledger.produced, commands);
    EXPECT_EQ(run.spans().size() + run.device().ledger.lost, commands);
    EXPECT_THAT(records_of(run.trace, "OpenCL", "hvtrace:lost"), testing::Not(testing::IsEmpty()));
    run.check_flows();
  }
  const Traced unwanted(any_status + app({"end-abruptly", "kill"}), on_pocl(), {"-e", "!opencl:good"});
  EXPECT_EQ(unwanted.device().ledger.produced, 0U);
}

TEST_F(Pocl, AllKernelsOfClpeakAreThereAndFollowTheirEnqueue) {
  NEEDS_PROGRAM("clpeak");
  const Traced run({"clpeak", "--kernel-latency"}, on_pocl());
  EXPECT_EQ(run.spans().size(), 20'002U);
  EXPECT_EQ(run.device().ledger.lost, 0U);
  EXPECT_EQ(run.device().ledger.late, 0U);
  run.check_flows();
}

TEST_F(Pocl, ClblastGivesTheSameResults) {
  NEEDS_PROGRAM(built("tests/blas-app"));
  const Finished alone = run({built("tests/blas-app")}, on_pocl());
  const Traced traced({built("tests/blas-app")}, on_pocl());
  EXPECT_EQ(std::ranges::count(alone.output, '\n'), 64) << alone.errors;
  EXPECT_EQ(traced.finished.output, alone.output);
  EXPECT_EQ(traced.spans("Xaxpy*").size(), 1U);
  EXPECT_EQ(traced.spans("Xgemv*").size(), 1U);
}

TEST_F(Pocl, ACommandBufferIsASpan) {
  const Traced run(app({"command-buffer"}), on_pocl());
  EXPECT_EQ(run.spans("CommandBufferKHR").size(), 2U);
  run.check_flows();
}

constexpr const char* kCloverFile = "/etc/OpenCL/vendors/mesa.icd";
constexpr const char* kRusticlFile = "/etc/OpenCL/vendors/rusticl.icd";
constexpr const char* kOclgrind = "/usr/lib/oclgrind/liboclgrind-rt-icd.so";

// Each of its 22 commands is a span, or is marked for having no true time.
size_t spans_of_basics(const Words& environment) {
  const Traced run(app({"basics"}), environment);
  EXPECT_EQ(run.finished.output, "read 1280\n");
  EXPECT_EQ(run.spans().size() + run.trace.find("opencl:impossible_times").size(), 22U);
  EXPECT_EQ(run.device().ledger.lost, 0U);
  for (const Record& mark : run.trace.find("opencl:impossible_times"))
    EXPECT_THAT(mark.texts.at("problem"), HasSubstr("placeholder"));
  run.check_flows();
  run.check_nobody_waited();
  const std::vector<Record> waits = run.trace.find("opencl:clFinish", EventKind::kEnd);
  const std::vector<Record> kernels = run.spans("good");
  for (size_t i = 0; i < kernels.size(); ++i)
    EXPECT_LE(kernels[i].end() - kernels[i].error, waits.at(i).time);
  return run.spans().size();
}

TEST(RealDriver, Clover) {
  NEEDS(std::filesystem::exists(kCloverFile), "the driver is not installed");
  EXPECT_EQ(spans_of_basics({std::string("OCL_ICD_VENDORS=") + kCloverFile, "LP_CL=1"}), 22U);
}

// Older ones have no clock, and give the times 0 to 3.
TEST(RealDriver, Rusticl) {
  NEEDS(std::filesystem::exists(kRusticlFile), "the driver is not installed");
  EXPECT_THAT(spans_of_basics({std::string("OCL_ICD_VENDORS=") + kRusticlFile, "RUSTICL_ENABLE=llvmpipe"}),
              testing::AnyOf(0U, 22U));
}

TEST(RealDriver, Oclgrind) {
  NEEDS(std::filesystem::exists(kOclgrind), "the driver is not installed");
  EXPECT_EQ(spans_of_basics({std::string("OCL_ICD_VENDORS=") + kOclgrind}), 22U);
}

TEST(OpenCl, ACallThatIsReachedAsAnExtensionIsTraced) {
  const Traced run(app({"shared-memory"}), with_fault(""));
  EXPECT_THAT(run.finished.output, HasSubstr("copied, absent 1"));
  EXPECT_EQ(run.check_truth("MemcpyINTEL", 500ms), 1U);
  EXPECT_EQ(run.spans().at(0).numbers.at("bytes"), 7);
  run.check_flows();
}

TEST(OpenCl, ALayerThatNeverLoadedIsReported) {
  const Traced run(Words{"env", "-u", "OPENCL_LAYERS"} + app({"long", "1"}), with_fault(""));
  EXPECT_THAT(run.finished.errors, HasSubstr("does not load layers"));
}

TEST(OpenCl, ALoaderMayUseTheNewEntryPoints) {
  const Traced run(
      Words{"env", "-u", "OPENCL_LAYERS"} + app({"new-loader", built("lib/hvtrace/libhvtrace-opencl.so")}),
      with_fault(""));
  EXPECT_EQ(run.spans("good").size(), 1U);
  EXPECT_EQ(run.device().ending, Ending::kUnregistered);
}

TEST(OpenCl, OverlappingSpansOfAnOutOfOrderQueueAllSurviveExport) {
  const Traced run(app({"overlapping"}), with_fault(""));
  EXPECT_EQ(run.check_truth("good", 500ms), 30U);
  run.check_nobody_waited();
  NEEDS_SHARED("tools/perfetto-query");
  const std::string exported = run.folder / "t.pftrace";
  ASSERT_EQ(run_hvtrace({"export", run.folder / "t.hvt", "-o", exported}).status, 0);
  std::string expected;
  for (const Record& span : run.spans())
    expected += std::to_string(span.time.count()) + "\t" + std::to_string(span.duration.count()) + "\n";
  EXPECT_EQ(ask_perfetto(exported, "select ts, dur from slice where name = 'good' order by ts"), expected);
  EXPECT_EQ(ask_perfetto(exported, "select count(*) from flow"), "30\n");
}

TEST(OpenCl, LiveEventsStayBoundedOverAMillionEnqueues) {
  const TempFolder folder;
  const Finished finished = run_hvtrace(Words{"record", "--no-kernel", "--opencl", "-e", "opencl:good",
                                              "--buffer", "128MiB", "-o", folder / "t.hvt", "--"} +
                                            app({"flood"}),
                                        with_fault(""));
  EXPECT_THAT(finished.errors, testing::ContainsRegex("OpenCL faulty 0 +1,000,000 +0 "));
  // A few batches of 512, whoever has the CPU.
  EXPECT_LT(std::stoul(std::string(word_after(finished.output, "peak_events"))), 4000U);
  EXPECT_EQ(word_after(finished.output, "live_events"), "0");
}

TEST(OpenCl, CommandsPendingAtExitAreCollectedOrCounted) {
  const Traced run(app({"leave-pending"}), with_fault(""));
  EXPECT_EQ(run.spans("good").size(), 1U);
  EXPECT_EQ(run.spans("WaitForEvents").size(), 1U);
  EXPECT_EQ(run.spans().size(), 2U);
  EXPECT_EQ(run.device().ledger.lost, 3U);
  EXPECT_EQ(run.trace.find("opencl:unfinished").at(0).texts.at("command"), "stuck");
  EXPECT_EQ(run.trace.find("opencl:failed").at(0).texts.at("command"), "doomed");
  run.check_nobody_waited();
}

TEST(OpenCl, CallbacksMayEnqueueUnderTheDriversLock) {
  const Traced run(app({"callbacks"}), with_fault(""));
  EXPECT_EQ(run.spans("good").size(), 3000U);
  EXPECT_EQ(run.printed("callbacks"), 3U) << "the layer registers none";
  EXPECT_EQ(run.printed("references"), 1U);
  EXPECT_EQ(run.printed("live_events"), 0U);
}

TEST(FaultyDriver, ImpossibleTimesAreMarkedAndNeverDrawn) {
  for (const auto& [fault, problem] :
       std::map<std::string, std::string>{{"constants", "placeholder"},
                                          {"end-before-start", "ended before started"},
                                          {"start-long-before-submit", "started before submitted"},
                                          {"unwritten", "no time"},
                                          {"end-in-the-future", "longer than the host waited"}}) {
    SCOPED_TRACE(fault);
    const Traced run(app({"good-and-bad"}), with_fault(fault));
    EXPECT_EQ(run.check_truth("good", 500ms), 90U);
    EXPECT_EQ(run.spans("bad").size(), 0U);
    const std::vector<Record> marks = run.trace.find("opencl:impossible_times");
    EXPECT_EQ(marks.size(), 10U);
    for (const Record& mark : marks) EXPECT_THAT(mark.texts.at("problem"), HasSubstr(problem));
    run.check_nobody_waited();
  }
}

TEST(FaultyDriver, OneWithNoClockAtAllStallsNothing) {
  const Traced run(app({"long", "2500000"}), with_fault("no-clock"));
  EXPECT_EQ(run.spans().size(), 0U);
  EXPECT_EQ(run.trace.find("opencl:impossible_times").size(), 2U);
  run.check_nobody_waited();
}

TEST(FaultyDriver, OddClocksStillGiveTrueTimes) {
  for (const char* fault : {"wrap-32", "wrap-36", "epoch", "drift", "slow-first-call", "lying-timer-pair",
                            "intel", "start-before-submit"}) {
    SCOPED_TRACE(fault);
    const Traced run(app({"good-and-bad"}), with_fault(fault));
    EXPECT_EQ(run.check_truth("good", 500ms) + run.check_truth("bad", 500ms), 100U);
    EXPECT_EQ(records_of(run.trace, "OpenCL", "hvtrace:clock_break").size(), 0U);
    EXPECT_LT(run.device().median_error, 1ms);
    run.check_nobody_waited();
  }
}

TEST(FaultyDriver, AQueryThatWaitsForItsCommandStopsNeitherTheProgramNorTheTrace) {
  // rusticl is known by its name. Another driver is found out the first time.
  for (const auto& [fault, most_blocked] : {std::pair{"rusticl", 0U}, {"blocking-query", 1U}}) {
    SCOPED_TRACE(fault);
    const Traced run(app({"beside-long"}), with_fault(fault));
    EXPECT_LE(run.printed("blocked_programs"), most_blocked);
    EXPECT_EQ(run.check_truth("long", 500ms), 2U);
    EXPECT_EQ(run.spans("good").size(), 4000U);
    run.check_nobody_waited();
  }
}

TEST(FaultyDriver, AMarkerWithTheEndOfTheLastCommandFollowsItsOwnCall) {
  const Traced run(app({"markers"}), with_fault("marker-has-last-end"));
  EXPECT_EQ(run.check_truth("good", 500ms), 3U);
  EXPECT_EQ(run.spans("Marker").size(), 3U);
  run.check_flows();
}

TEST(FaultyDriver, OneThatIsTornDownBeforeTheLayerIsNotCalledAgain) {
  const Traced run(app({"late-deinit"}), with_fault("torn-down-at-exit"));
  EXPECT_THAT(run.finished.output, HasSubstr("deinit 0"));
  EXPECT_EQ(run.spans("good").size(), 1U);
  EXPECT_EQ(run.device().ending, Ending::kUnregistered);
}

TEST(FaultyDriver, EqualDevicesAndTwoProcessesStayApartInEveryOutput) {
  const Traced run(Words{"sh", "-c", R"("$@" & "$@"; wait)", "sh"} + app({"good-and-bad"}),
                   with_fault("twins"));
  const std::string path = run.folder / "t.hvt";
  const auto report = nlohmann::json::parse(run_hvtrace({"report", path, "--json"}).output);
  EXPECT_EQ(report.at("devices").size(), 2U);
  EXPECT_EQ(report.at("queues").size(), 4U);
  NEEDS_SHARED("tools/perfetto-query");
  for (const char* name : {"t.pftrace", "t.json", "t.fxt"}) {
    ASSERT_EQ(run_hvtrace({"export", path, "-o", run.folder / name}).status, 0);
    EXPECT_EQ(ask_perfetto(run.folder / name,
                           "select count(*) from slice where name in ('good', 'bad') group by track_id"),
              "50\n50\n50\n50\n")
        << name;
  }
}

TEST(FaultyDriver, ATenSecondKernelIsInEveryOutputAtItsTrueTime) {
  // Meanwhile, on a counter that wraps twice during it.
  auto wrapping = std::async(std::launch::async, [] {
    return std::make_unique<Traced>(app({"long", "10000000"}), with_fault("wrap-32"));
  });
  const TempFolder folder;
  const Traced run(app({"long", "10000000"}), with_fault("drift"),
                   {"--late", "drop", "--live", "--format", "jsonl", "-o", folder / "t.pftrace"});
  const std::unique_ptr<Traced> wrapped = wrapping.get();
  for (const Traced* traced : {&run, static_cast<const Traced*>(wrapped.get())}) {
    EXPECT_EQ(traced->check_truth("long", 50ms) + traced->check_truth("behind", 50ms), 2U);
    traced->check_nobody_waited();
  }
  EXPECT_NEAR(static_cast<double>(run.device().drift_ppb), 50'000, 10'000);

  const Record span = run.spans("long").at(0);
  const std::string start = std::to_string(span.time.count());
  const std::string line = "\"ts\":" + start + "[^\n]*opencl:long";
  EXPECT_THAT(run.finished.output, testing::ContainsRegex(line));
  EXPECT_THAT(run_hvtrace({"dump", run.folder / "t.hvt", "--format", "jsonl"}).output,
              testing::ContainsRegex(line));
  NEEDS_SHARED("tools/perfetto-query");
  EXPECT_EQ(ask_perfetto(folder / "t.pftrace", "select ts, dur from slice where name = 'long'"),
            start + "\t" + std::to_string(span.duration.count()) + "\n");
}

}  // namespace
}  // namespace hvtrace::test
