// The time and peak memory of the commands on large traces.
#include "bench/huge_trace.hpp"
#include "bench/measure.hpp"

namespace hvtrace::test {
namespace {

Cost run_in_bounded_memory(benchmark::State& state, const Words& arguments) {
  const Cost cost = cost_of(Words{built("bin/hvtrace")} + arguments);
  require(cost.peak_bytes < kMemoryLimit, "it took more than 256 MiB");
  state.counters["peak_MiB"] = static_cast<double>(cost.peak_bytes >> 20);
  return cost;
}

void cut(benchmark::State& state) {
  measure(state, [&] {
    const TempFolder folder;
    const Cost cost = run_in_bounded_memory(state, {"export", trace_of_slices(kHugeRecords), "-o",
                                                    folder / "cut.hvt", "--from", "5s", "--to", "6s"});
    // Both ends are in the window, and no slice is open at its start.
    require(count_records(folder / "cut.hvt").records == 1s / kHugeStep + 1, "the cut has the wrong records");
    state.counters["hvtrace"] = in_seconds(cost.wall);
  });
}
BENCHMARK(cut)->Apply(repeated<5>);

void merge(benchmark::State& state) {
  measure(state, [&] {
    const TempFolder folder;
    const std::string half = trace_of_slices(kHugeRecords / 2);
    const Cost cost = run_in_bounded_memory(
        state, {"merge", "-o", folder / "out.hvt", "-i", half, "-i", half, "--offset", "50ns"});
    require(count_records(folder / "out.hvt").records == kHugeRecords, "the merge lacks records");
    state.counters["hvtrace"] = millions_a_second(kHugeRecords, cost.cpu);
  });
}
BENCHMARK(merge)->Name("merge_files")->Apply(repeated<1>);

// The whole export, about 3 GB before it is compressed, goes to /dev/null. That of its first second is kept,
// and counted.
void export_slices(benchmark::State& state) {
  measure(state, [&] {
    const TempFolder folder;
    cost_of({built("bin/hvtrace"), "export", trace_of_slices(kHugeRecords), "-o", folder / "part.pftrace",
             "--to", "1s"});
    require(count_perfetto_events(folder / "part.pftrace") == 1s / kHugeStep + 1, "the export lacks events");
    require(::symlink("/dev/null", (folder / "null.pftrace").c_str()) == 0, "cannot link to /dev/null");
    const Cost cost = run_in_bounded_memory(
        state, {"export", trace_of_slices(kHugeRecords), "-o", folder / "null.pftrace"});
    state.counters["hvtrace"] = millions_a_second(kHugeRecords, cost.cpu);
    state.counters["plain"] = rate_of({built("bin/hvtrace"), "export", trace_of_slices(kHugeRecords),
                                       "--no-compress", "--no-why", "-o", folder / "null.pftrace"},
                                      kHugeRecords, 1);
    if (const std::string release = released("bin/hvtrace"); !release.empty()) {
      state.counters["peer"] = rate_of(
          {release, "export", trace_of_slices(kHugeRecords), "-o", folder / "null.pftrace"}, kHugeRecords, 1);
    }
  });
}
BENCHMARK(export_slices)->Name("perfetto/slices")->Apply(repeated<1>);

}  // namespace
}  // namespace hvtrace::test
