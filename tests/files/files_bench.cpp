// The time and peak memory of the commands on large traces.
#include <benchmark/benchmark.h>
#include <sys/resource.h>

#include "file/trace_writer.hpp"
#include "support/programs.hpp"

namespace hvtrace::test {
namespace {

// Slices on 8 threads, 100 ns apart.
void write_trace(const std::string& path, int64_t records) {
  TraceWriter writer{OutputFile(path)};
  writer.define(MachineInfo{kHostMachine, "host"});
  writer.define(SourceInfo{.name = "app", .pid = Pid{1}});
  for (uint32_t lane = 0; lane < 8; ++lane) writer.define(LaneInfo{LaneId{lane}});
  writer.define(SchemaInfo{SchemaId{0}, {"app", "work", EventKind::kBegin, {{"id"}}}});
  writer.define(SchemaInfo{SchemaId{1}, {"app", "work", EventKind::kEnd, {{"id"}}}});
  for (int64_t i = 0; i < records; ++i) {
    const auto id = static_cast<Word>(i);
    const Event event{100ns * i,
                      0ns,
                      &id,
                      static_cast<LaneId>(i % 8),
                      static_cast<SchemaId>(i / 8 % 2),
                      static_cast<Tid>(1 + i % 8),
                      1,
                      Route::kOrdered};
    writer.write({&event, 1});
  }
  writer.finish();
}

// `peak_MiB` is the largest resident size of any program run so far, so it bounds this one's.
void on_100m_records(benchmark::State& state, const std::string& arguments) {
  static const TempFolder folder;
  if (::access((folder / "a.hvt").c_str(), F_OK) != 0) {
    write_trace(folder / "a.hvt", 100'000'000);
    write_trace(folder / "half.hvt", 50'000'000);
  }
  while (state.KeepRunning()) {
    const std::string script = "cd \"$1\" && ln -sf /dev/null null.pftrace && exec \"$0\" " + arguments;
    const Finished finished =
        run_and_capture({.command = {"sh", "-c", script, built("bin/hvtrace"), folder.path()}});
    if (finished.status != 0) state.SkipWithError(finished.errors.c_str());
  }
  rusage usage{};
  ::getrusage(RUSAGE_CHILDREN, &usage);
  state.counters["peak_MiB"] = static_cast<double>(usage.ru_maxrss) / 1024;
}

void once(benchmark::internal::Benchmark* job) {
  job->Iterations(1)->UseRealTime()->Unit(benchmark::kSecond);
}

BENCHMARK_CAPTURE(on_100m_records, cut, "export a.hvt -o cut.hvt --from 5s --to 5.01s")->Apply(once);
BENCHMARK_CAPTURE(on_100m_records, merge, "merge -o out.hvt -i half.hvt -i half.hvt --offset 50ns")
    ->Apply(once);
BENCHMARK_CAPTURE(on_100m_records, perfetto, "export a.hvt -o null.pftrace")->Apply(once);

}  // namespace
}  // namespace hvtrace::test
