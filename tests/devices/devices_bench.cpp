// What the OpenCL layer costs, and how tight the devices' bounds are.
#include <benchmark/benchmark.h>

#include <algorithm>

#include "base/machine_clock.hpp"
#include "bench/measure.hpp"
#include "support/programs.hpp"
#include "support/trace.hpp"

namespace hvtrace::test {
namespace {

// The argument says whether the kernel is traced too.
void clpeak(benchmark::State& state) {
  const TempFolder folder;
  const Words record = Words{built("bin/hvtrace"), "record", "--opencl", "-o", folder / "t.hvt"} +
                       (state.range(0) == 0 ? Words{"--no-kernel", "--"} : Words{"--"});
  TracedRuns runs({}, timed_by_shell({"clpeak", "--kernel-latency"}), {"OCL_ICD_VENDORS=pocl.icd"});
  std::vector<double> bounds;
  size_t early = 0;
  while (state.KeepRunning()) {
    if (!runs.take_turn(record)) return state.SkipWithError("clpeak failed");
    const Trace trace(folder / "t.hvt");
    bounds.push_back(in_microseconds(trace.status("host/OpenCL *").median_error));
    std::map<uint64_t, Nanos> calls;
    for (const Record& call : trace.find("opencl:clEnqueue*", EventKind::kBegin))
      calls[call.flow] = call.time;
    for (const Record& span : trace.find("opencl:*", EventKind::kSpan))
      early += span.time < calls[span.flow] ? 1U : 0U;
  }
  state.counters["alone_s"] = median(runs.seconds_alone());
  state.counters["growth_percent"] = median(runs.growth_percent());
  state.counters["median_bound_us"] = median(bounds);
  state.counters["placed_before_enqueue"] = static_cast<double>(early);
}
BENCHMARK(clpeak)->ArgName("kernel")->Arg(0)->Arg(1)->Iterations(41)->UseRealTime()->Unit(benchmark::kSecond);

void dsp_demo(benchmark::State& state) {
  const TempFolder folder;
  std::vector<double> bounds;
  std::vector<double> in_order;
  while (state.KeepRunning()) {
    const Finished finished = run_hvtrace({"demo", "--dsp", "-o", folder / "t.hvt"});
    if (finished.status != 0) return state.SkipWithError(finished.errors.c_str());
    const Trace trace(folder / "t.hvt");
    bounds.push_back(in_microseconds(trace.status("host/audio DSP").median_error));
    const std::vector<Record> submits = trace.find("audio:submit", EventKind::kBegin);
    const std::vector<Record> filters = trace.find("audio:filter");
    const std::vector<Record> completions = trace.find("audio:complete");
    for (size_t i = 0; i < submits.size(); ++i) {
      in_order.push_back(submits[i].time <= filters.at(2 * i).time &&
                         filters.at(2 * i + 1).time <= completions.at(i).time);
    }
  }
  state.counters["median_bound_us"] = median(bounds);
  state.counters["in_order_percent"] =
      100 * static_cast<double>(std::ranges::count(in_order, 1)) / static_cast<double>(in_order.size());
}
BENCHMARK(dsp_demo)->Iterations(5)->UseRealTime()->Unit(benchmark::kSecond);

}  // namespace
}  // namespace hvtrace::test
