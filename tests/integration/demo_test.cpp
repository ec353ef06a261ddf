#include <gmock/gmock.h>

#include "support/needs.hpp"
#include "support/requests.hpp"

namespace hvtrace::test {
namespace {

class Demo : public testing::Test {
 protected:
  void SetUp() override {
    NEEDS_PROGRAM("qemu-system-x86_64");
    NEEDS_PROGRAM("busybox");
  }
  Trace run_demo(const Words& options) {
    const Finished demo = run_hvtrace(Words{"demo", "-o", folder / "demo.hvt"} + options);
    EXPECT_EQ(demo.status, 0) << demo.errors;
    answer = demo.output;
    return Trace(folder / "demo.hvt");
  }
  // Whether any process has this test's folder in its command line.
  bool qemu_runs() const {
    const auto processes = list_folder("/proc");
    return std::any_of(processes.begin(), processes.end(), [&](const std::string& pid) {
      const std::string line = read_file("/proc/" + pid + "/cmdline").value_or("");
      return line.starts_with("qemu-system") && line.find(folder.path()) != std::string::npos;
    });
  }

  TempFolder folder;
  std::string answer;
};

TEST_F(Demo, EveryRequestIsWholeAndInOrderWithinItsBounds) {
  const Trace trace = run_demo({});
  EXPECT_EQ(trace.inconsistencies(), "");
  const RequestOrder order = check_requests(trace);
  EXPECT_EQ(order.complete, 200U);
  EXPECT_EQ(order.within_bounds, 200U);
  for (const SourceInfo& source : trace.catalog.sources()) {
    const Ledger& ledger = trace.catalog.status(source.id).ledger;
    EXPECT_EQ(ledger.written, ledger.produced) << source.name;
    EXPECT_EQ(ledger.late, 0U) << source.name;
  }
  EXPECT_THAT(answer, testing::HasSubstr("200 of demo:request on demo"));
  EXPECT_EQ(answer, "\n" + run_hvtrace({"why", folder / "demo.hvt"}).output);
  EXPECT_GT(trace.find("demo/sched:sched_switch").size(), 200U);
  EXPECT_EQ(trace.find("host/sched:sched_switch").empty(), !can_trace_kernel());
}

TEST_F(Demo, PerfettoFindsTheSameSlicesAndTheArrows) {
  NEEDS_SHARED("tools/perfetto-query");
  const Trace trace = run_demo({"--requests", "20"});
  ASSERT_EQ(run_hvtrace({"export", folder / "demo.hvt", "-o", folder / "export.pftrace"}).status, 0);
  std::map<std::string, int> slices;
  for (const Record& record : trace.records) {
    if (record.source != "kernel" && record.kind != EventKind::kEnd && record.kind != EventKind::kCounter)
      ++slices[record.name];
  }
  std::string expected;
  for (const auto& [name, count] : slices) expected += name + "\t" + std::to_string(count) + "\n";
  for (const std::string& path : {folder / "demo.pftrace", folder / "export.pftrace"}) {
    EXPECT_EQ(ask_perfetto(path), "");
    EXPECT_LE(read_file(path)->size(), 3 * read_file(folder / "demo.hvt")->size());
    EXPECT_EQ(ask_perfetto(path, "select count(*) > 0 from slice where category = 'hvtrace.why'"), "1\n");
    EXPECT_EQ(ask_perfetto(
                  path,
                  "select category || ':' || name as n, count(*) from slice where dur >= 0 and category in "
                  "('demo', 'opencl', 'hvtrace', 'vm', 'cgroup') group by n order by n"),
              expected);
  }
  const std::string path = folder / "demo.pftrace";
  EXPECT_EQ(
      ask_perfetto(
          path,
          "select count(*) from flow f join slice a on a.id = f.slice_out join slice b on b.id = f.slice_in "
          "where a.name || b.name in ('request (guest)serve', 'serverequest (guest)', "
          "'clEnqueueNDRangeKernelmandelbrot', 'mandelbrotclEnqueueNDRangeKernel')"),
      "40\n");
  EXPECT_EQ(
      ask_perfetto(path,
                   "select (select count(*) > 20 from sched where ucpu >= 4096), count(*) from counter c "
                   "join counter_track t on t.id = c.track_id where t.name = 'requests left'"),
      "1\t21\n");
}

TEST_F(Demo, StopsItsGuestOnEveryWayOut) {
  for (const int signal : {SIGINT, SIGKILL}) {
    Background demo({built("bin/hvtrace"), "demo", "-o", folder / "demo.hvt"}, {"TMPDIR=" + folder.path()});
    ASSERT_TRUE(eventually([&] { return qemu_runs(); }));
    demo.process().signal(signal);
    demo.process().wait();
    EXPECT_TRUE(eventually([&] { return !qemu_runs(); }, 10s));
    if (signal == SIGINT) {
      EXPECT_THAT(list_folder(folder.path()), testing::IsEmpty());
    }
  }
}

}  // namespace
}  // namespace hvtrace::test
