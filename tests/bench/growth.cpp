#include "bench/growth.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/text.hpp"

namespace hvtrace::test {
namespace {

uint64_t scaled_size(uint64_t size) {
  const char* given = std::getenv("HVTRACE_GROWTH_SCALE");
  const double scale = given != nullptr ? std::strtod(given, nullptr) : 1;
  require(scale > 0 && scale <= 1000, "HVTRACE_GROWTH_SCALE is no factor up to 1000; set it as in 0.1");
  return std::max<uint64_t>(1, static_cast<uint64_t>(scale * static_cast<double>(size)));
}

// A short run is noisy, so the median of three stands for it.
Cost usual_cost(const GrowingJob& job, uint64_t size) {
  std::vector<Cost> costs{job.run(size)};
  while (costs.front().cpu < 1s && costs.size() < 3) costs.push_back(job.run(size));
  std::ranges::sort(costs, {}, &Cost::cpu);
  return costs[costs.size() / 2];
}

}  // namespace

void measure_growth(benchmark::State& state, uint64_t size, const std::vector<GrowingJob>& jobs) {
  measure(state, [&] {
    const uint64_t small_size = scaled_size(size);
    double worst = 0;
    for (const GrowingJob& job : jobs) {
      const Cost small = usual_cost(job, small_size);
      const Cost large = usual_cost(job, 10 * small_size);
      require(large.peak_bytes <= job.memory_limit, job.name + " took " + format_size(large.peak_bytes) +
                                                        ", and may take " + format_size(job.memory_limit));
      const double times = in_seconds(large.cpu) / in_seconds(std::max<Nanos>(small.cpu, 1us));
      worst = std::max(worst, times);
      state.counters[job.name + ": times as long"] = times;
      state.counters[job.name + ": s at 10 N"] = in_seconds(large.cpu);
      state.counters[job.name + ": MiB at N"] = static_cast<double>(small.peak_bytes >> 20);
      state.counters[job.name + ": MiB at 10 N"] = static_cast<double>(large.peak_bytes >> 20);
    }
    state.counters["N"] = static_cast<double>(small_size);
    state.counters["hvtrace"] = worst;
  });
}

}  // namespace hvtrace::test
