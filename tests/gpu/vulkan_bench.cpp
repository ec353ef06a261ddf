// What the Vulkan layer costs programs that other people wrote.
#include <benchmark/benchmark.h>

#include "bench/measure.hpp"
#include "gpu/vulkan_programs.hpp"
#include "support/trace.hpp"

namespace hvtrace::test {
namespace {

// The program prints nothing, and the shell prints its seconds. That leaves out the recorder's start and end.
Words timed(const Words& program) {
  return Words{"bash", "-c", R"(TIMEFORMAT=%R; { time "$@" &>/dev/null; } 2>&1)", "bash"} + program;
}

// glmark2 runs for a fixed time, and its score is its frames in a second. This prints the seconds of one.
Words time_of_frame(const Words& glmark2) {
  return Words{"sh", "-c", R"("$@" 2>&1 | awk '/glmark2 Score/ {print 1 / $NF}')", "sh"} + glmark2;
}

// Runs take turns, and each traced one is compared with the untraced ones on both sides of it.
void vulkan(benchmark::State& state, const Words& program) {
  const TempFolder folder;
  const auto seconds = [&](const Words& prefix) {
    const Finished finished = run(with_display() + prefix + program, on_lavapipe() + Words{"LC_ALL=C"});
    return finished.status == 0 ? std::strtod(finished.output.c_str(), nullptr) : 0;
  };
  const Words record{built("bin/hvtrace"), "record", "--vulkan", "--no-kernel", "-o", folder / "t.hvt", "--"};
  std::vector<double> alone{seconds({})};
  std::vector<double> growth;
  std::vector<double> submits;
  std::vector<double> bounds;
  while (state.KeepRunning()) {
    const double before = alone.back();
    const double traced = seconds(record);
    alone.push_back(seconds({}));
    if (before * traced * alone.back() == 0) return state.SkipWithError("the program failed");
    growth.push_back(100 * (2 * traced / (before + alone.back()) - 1));
    const Trace trace(folder / "t.hvt");
    const SourceStatus device = trace.status("host/Vulkan *");
    if (device.ledger.lost > 0) return state.SkipWithError("spans were lost");
    submits.push_back(static_cast<double>(trace.find("vulkan:Submit").size()));
    bounds.push_back(static_cast<double>(device.median_error.count()) / 1000);
  }
  std::ranges::sort(growth);
  state.counters["alone_ms"] = 1000 * median(alone);
  state.counters["growth_percent"] = median(growth);
  state.counters["first_quartile"] = growth[growth.size() / 4];
  state.counters["third_quartile"] = growth[growth.size() * 3 / 4];
  state.counters["submits"] = median(submits);
  state.counters["median_bound_us"] = median(bounds);
}

void in_turns(benchmark::internal::Benchmark* one) {
  one->Iterations(41)->UseRealTime()->Unit(benchmark::kSecond);
}

BENCHMARK_CAPTURE(vulkan, vkcube, timed(vkcube(100)))->Apply(in_turns);
BENCHMARK_CAPTURE(vulkan, ffmpeg, timed(ffmpeg_blur("/dev/null")))->Apply(in_turns);
BENCHMARK_CAPTURE(vulkan, glmark2, time_of_frame(glmark2_on_zink("build:duration=1")))->Apply(in_turns);

}  // namespace
}  // namespace hvtrace::test
