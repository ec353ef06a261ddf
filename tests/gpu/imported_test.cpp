// `report` and `why` on the GPU traces of other tools.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "files/scratch.hpp"

namespace hvtrace::test {
namespace {

using nlohmann::json;

class ImportedGpu : public Scratch {
 protected:
  json answer(const std::string& command) {
    return json::parse(output("hvtrace " + command + " t.hvt --json"));
  }
};

// In microseconds, straight from the file: the time in which any command ran, and the longest in which none
// did.
std::pair<int64_t, int64_t> busy_and_longest_gap(const json& events) {
  std::multimap<int64_t, int64_t> commands;
  for (const json& event : events) {
    const std::string category = event.value("cat", "");
    if (category == "kernel" || category == "gpu_memcpy" || category == "gpu_memset")
      commands.emplace(event.at("ts"), event.at("ts").get<int64_t>() + event.at("dur").get<int64_t>());
  }
  int64_t busy = 0;
  int64_t gap = 0;
  int64_t reached = commands.begin()->first;
  for (const auto& [start, end] : commands) {
    gap = std::max(gap, start - reached);
    busy += std::max<int64_t>(0, end - std::max(start, reached));
    reached = std::max(reached, end);
  }
  return {busy, gap};
}

TEST_F(ImportedGpu, PyTorchsDeviceHasItsBusyTimeKernelsAndGaps) {
  NEEDS_SHARED("samples");
  merge("--input $S/chrome-json/alexnet.json.gz");
  const auto [busy, gap] =
      busy_and_longest_gap(json::parse(output("zcat $S/chrome-json/alexnet.json.gz")).at("traceEvents"));
  const json report = answer("report");
  ASSERT_EQ(report.at("devices").size(), 1U);
  EXPECT_EQ(report["devices"][0].at("busy_ns"), 1000 * busy);
  EXPECT_GT(report["devices"][0].at("delay_p50_ns"), 0);
  EXPECT_EQ(report.at("kernels").at(0).at("name"), "Memcpy HtoD (Pageable -> Device)");
  const json& longest = report.at("idle_gaps").at(0);
  EXPECT_EQ(longest.at("dur_ns"), 1000 * gap);
  EXPECT_EQ(longest.at("inside"), "cudaFree");
  // The file has no scheduler events.
  EXPECT_EQ(longest.at("kind"), "unknown");
  EXPECT_THAT(answer("why --of device:idle").at("verdict").get<std::string>(), HasSubstr("was in cudaFree"));
}

// A results.json as `rocprof --hip-trace` lays it out. Times are in microseconds.
class RocprofFile {
 public:
  void call(const char* name, int start, int end) { add(name, 2, 77, start, end, R"("pid":"77")"); }
  void kernel(const char* name, int launched, int start, int end) {
    call("hipLaunchKernel", launched - 5, launched);
    add(name, 6, 1, start, end, R"("dev-id":"0","queue-id":"3")");
    arrow(launched, 6, start);
  }
  void copy(int launched, int start, int end) {
    call("hipMemcpyAsync", launched - 5, launched);
    add("CopyHostToDevice", 1, 1, start, end, R"("pid":"77")");
    arrow(launched, 1, start);
  }
  std::string text() const {
    std::string all = R"({ "traceEvents":[{})";
    for (const auto& [section, name] : {std::pair(2, "CPU HIP API"), {1, "COPY"}, {6, "GPU0"}})
      all += fmt::format(R"(,{{"args":{{"name":"{}"}},"ph":"M","pid":{},"name":"process_name"}})", name,
                         section);
    return all + slices_ + arrows_ + R"(],"otherData": {"version": "1"}})";
  }

 private:
  void add(const char* name, int section, int row, int start, int end, const char* more) {
    slices_ += fmt::format(R"(,{{"ph":"X","name":"{}","pid":"{}","tid":"{}","ts":"{}","dur":"{}",)"
                           R"("args":{{"BeginNs":"{}000",{}}}}})",
                           name, section, row, start, end - start, start, more);
  }
  void arrow(int from, int section, int to) {
    constexpr const char* kEnd =
        R"(,{{"ts":{},"ph":"{}","cat":"DataFlow","id":{},"pid":{},"tid":{},"name":"dep"}})";
    arrows_ += fmt::format(kEnd, from, "s", from, 2, 77) + fmt::format(kEnd, to, "t", from, section, 1);
  }

  std::string slices_;
  std::string arrows_;
};

TEST_F(ImportedGpu, RocprofsKernelsAndCopiesAreCommandsWithFlows) {
  RocprofFile file;
  file.copy(100, 110, 400);
  file.kernel("scale", 500, 520, 1520);
  file.kernel("sum", 600, 1520, 4520);
  file.call("hipMalloc", 4600, 24'000);
  file.kernel("scale", 24'500, 24'520, 25'520);
  put("results.json", file.text());
  const Trace trace = merge("--input results.json");
  const Record sum = trace.find("*:sum").at(0);
  EXPECT_EQ(sum.source, "GPU0");
  EXPECT_EQ(trace.catalog.lane(sum.lane).spec.name, "queue 3");
  EXPECT_EQ(std::ranges::count(trace.records, sum.flow, &Record::flow), 2);

  const json report = answer("report");
  const json& gpu = report.at("devices").at(0);
  EXPECT_EQ(gpu.at("commands"), 3);
  EXPECT_EQ(gpu.at("busy_ns"), 5'000'000);
  EXPECT_EQ(gpu.at("delay_p50_ns"), 20'000);
  EXPECT_EQ(report["devices"].at(1).at("source"), "COPY");
  EXPECT_EQ(report.at("kernels").at(0).at("name"), "sum");
  ASSERT_EQ(report.at("idle_gaps").size(), 1U);
  EXPECT_EQ(report["idle_gaps"][0].at("dur_ns"), 20'000'000);
  EXPECT_EQ(report["idle_gaps"][0].at("tid"), 77);
  EXPECT_EQ(report["idle_gaps"][0].at("inside"), "hipMalloc");
}

TEST_F(ImportedGpu, WhyNamesTheNeighboursJobFromTheKernelsEventsAlone) {
  std::string lines;
  const auto add = [&](int millisecond, int tid, const char* name, const std::string& arguments) {
    lines += fmt::format(
                 R"({{"ts":{}000000,"source":"kernel","cpu":0,"pid":{},"tid":{},"name":"{}","args":{{{}}}}})",
                 1000 + millisecond, tid, tid, name, arguments) +
             "\n";
  };
  const std::string fence = R"("driver":"drm_sched","timeline":"gfx","context":5,"seqno":1)";
  add(1, 20, "gpu_scheduler:drm_sched_job", R"("fence":1,"id":1,"name":"gfx")");
  add(2, 30, "gpu_scheduler:drm_run_job", R"("fence":1,"id":1,"name":"gfx")");
  add(3, 10, "gpu_scheduler:drm_sched_job", R"("fence":2,"id":2,"name":"gfx")");
  add(4, 30, "gpu_scheduler:drm_run_job", R"("fence":2,"id":2,"name":"gfx")");
  add(5, 10, "dma_fence:dma_fence_wait_start", fence);
  add(95, 0, "gpu_scheduler:drm_sched_process_job", R"("fence":1)");
  add(97, 0, "gpu_scheduler:drm_sched_process_job", R"("fence":2)");
  add(98, 10, "dma_fence:dma_fence_wait_end", fence);
  put("t.jsonl", lines);
  merge("--input t.jsonl");
  const json cause = answer("why --of drm:fence_wait").at("causes").at(0);
  EXPECT_EQ(cause.at("culprit"), "job of thread 20");
  EXPECT_EQ(cause.at("detail"), "stood ahead in the queue of DRM scheduler");
  EXPECT_EQ(cause.at("time_ns"), 90'000'000);
}

}  // namespace
}  // namespace hvtrace::test
