// How the cost of a job grows from a size N to 10 N.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "bench/huge_trace.hpp"
#include "bench/measure.hpp"

namespace hvtrace::test {

struct GrowingJob {
  std::string name;
  // Does the job at a size, and throws Error if its result is wrong. It is called several times with each.
  std::function<Cost(uint64_t size)> run;
  uint64_t memory_limit = kMemoryLimit;
};

// Runs each job at `size` and at ten times that, both multiplied by $HVTRACE_GROWTH_SCALE if it is set. The
// row shows the worst growth of processor time, and the counters each job's, with its peaks of memory. A job
// that passes its limit of memory fails the benchmark. Name the benchmark "growth/SHAPE".
void measure_growth(benchmark::State& state, uint64_t size, const std::vector<GrowingJob>& jobs);

}  // namespace hvtrace::test
