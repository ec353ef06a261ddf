// How often `hvtrace why` names each incident, and how near it comes to the planted time. Each is planted ten
// times, or as often as HVTRACE_INCIDENT_REPEATS says.
#include <cmath>

#include "bench/measure.hpp"
#include "incidents/suite.hpp"

namespace hvtrace::test {
namespace {

constexpr double kTimeTolerance = 0.15;

// The row's figure is the worst incident's. A run counts only if its time, where that is known, is right too.
void incidents(benchmark::State& state, IncidentHost host, const Words& names) {
  measure(state, [&] {
    const std::string missing = missing_for_incidents(host);
    require(missing.empty(), missing);
    const char* asked = std::getenv("HVTRACE_INCIDENT_REPEATS");
    const int repeats = asked == nullptr ? 10 : std::stoi(asked);
    require(repeats > 0, "HVTRACE_INCIDENT_REPEATS must be at least 1");
    const IncidentSuite suite(host, names, repeats);
    int fewest_good = repeats;
    for (const std::string& name : names) {
      int right = 0;
      int good = 0;
      std::vector<double> errors;
      for (int repeat = 1; repeat <= repeats; ++repeat) {
        const Judgement judgement = suite.trial(name, repeat).judge();
        std::fputs(judgement.mistakes.c_str(), stderr);
        if (!judgement.mistakes.empty()) continue;
        ++right;
        if (std::abs(judgement.error.value_or(0)) <= kTimeTolerance) {
          ++good;
        } else {
          std::fprintf(stderr, "run %d of %s is off by %+.0f%%\n", repeat, name.c_str(),
                       100 * judgement.error.value_or(0));
        }
        if (judgement.error) errors.push_back(100 * std::abs(*judgement.error));
      }
      fewest_good = std::min(fewest_good, good);
      state.counters[name + "_right_of_" + std::to_string(repeats)] = right;
      if (errors.empty()) continue;
      state.counters[name + "_in_time_of_" + std::to_string(repeats)] = good;
      state.counters[name + "_time_error_median_percent"] = median(errors);
      state.counters[name + "_time_error_worst_percent"] = std::ranges::max(errors);
    }
    state.counters["hvtrace"] = 10.0 * fewest_good / repeats;
  });
}

BENCHMARK_CAPTURE(incidents, , IncidentHost::kThisMachine,
                  Words{"disk_limit", "busy_disk", "host_hog", "quota", "row_lock", "long_lock", "guest_hog",
                        "vm_hog", "paused", "slow_function", "slow_kernel", "kernel_ahead", "starved_gpu",
                        "slow_server", "reclaim", "memory_short"})
    ->Name("incidents/emulated")
    ->Apply(repeated<1>);
BENCHMARK_CAPTURE(incidents, , IncidentHost::kRig, Words{"kvm_paged_out"})
    ->Name("incidents/kvm")
    ->Apply(repeated<1>);

}  // namespace
}  // namespace hvtrace::test
