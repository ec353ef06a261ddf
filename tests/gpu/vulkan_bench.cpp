// What the Vulkan layer costs programs that other people wrote.
#include <benchmark/benchmark.h>

#include "bench/measure.hpp"
#include "gpu/vulkan_programs.hpp"
#include "support/trace.hpp"

namespace hvtrace::test {
namespace {

// glmark2 runs for a fixed time, and its score is its frames in a second. This prints the seconds of one.
Words time_of_frame(const Words& glmark2) {
  return Words{"sh", "-c", R"("$@" 2>&1 | awk '/glmark2 Score/ {print 1 / $NF}')", "sh"} + glmark2;
}

void vulkan(benchmark::State& state, const Words& program) {
  const TempFolder folder;
  const Words record{built("bin/hvtrace"), "record", "--vulkan", "--no-kernel", "-o", folder / "t.hvt", "--"};
  TracedRuns runs(with_display(), program, on_lavapipe());
  std::vector<double> submits;
  std::vector<double> bounds;
  while (state.KeepRunning()) {
    if (!runs.take_turn(record)) return state.SkipWithError("the program failed");
    const Trace trace(folder / "t.hvt");
    const SourceStatus device = trace.status("host/Vulkan *");
    if (device.ledger.lost > 0) return state.SkipWithError("spans were lost");
    submits.push_back(static_cast<double>(trace.find("vulkan:Submit").size()));
    bounds.push_back(in_microseconds(device.median_error));
  }
  std::vector<double> growth = runs.growth_percent();
  std::ranges::sort(growth);
  state.counters["alone_ms"] = 1000 * median(runs.seconds_alone());
  state.counters["growth_percent"] = median(growth);
  state.counters["first_quartile"] = growth[growth.size() / 4];
  state.counters["third_quartile"] = growth[growth.size() * 3 / 4];
  state.counters["submits"] = median(submits);
  state.counters["median_bound_us"] = median(bounds);
}

void in_turns(benchmark::internal::Benchmark* one) {
  one->Iterations(41)->UseRealTime()->Unit(benchmark::kSecond);
}

BENCHMARK_CAPTURE(vulkan, vkcube, timed_by_shell(vkcube(100)))->Apply(in_turns);
BENCHMARK_CAPTURE(vulkan, ffmpeg, timed_by_shell(ffmpeg_blur("/dev/null")))->Apply(in_turns);
BENCHMARK_CAPTURE(vulkan, glmark2, time_of_frame(glmark2_on_zink("build:duration=1")))->Apply(in_turns);

}  // namespace
}  // namespace hvtrace::test
