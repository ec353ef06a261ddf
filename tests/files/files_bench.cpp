// The time and peak memory of the commands on large traces.
#include "bench/measure.hpp"
#include "file/trace_writer.hpp"
#include "record/batch_builder.hpp"

namespace hvtrace::test {
namespace {

constexpr uint64_t kHugeRecords = 100'000'000;
constexpr Nanos kStep = 100ns;
constexpr uint64_t kMemoryLimit = uint64_t{256} << 20;

// Slices on 8 threads.
void write_trace(const std::string& path, uint64_t records) {
  TraceWriter file{OutputFile(path)};
  BatchBuilder writer(file);
  writer.define(MachineInfo{kHostMachine, "host"});
  writer.define(SourceInfo{.name = "app", .pid = Pid{1}});
  for (uint32_t lane = 0; lane < 8; ++lane) writer.define(LaneInfo{LaneId{lane}});
  writer.define(SchemaInfo{SchemaId{0}, {"app", "work", EventKind::kBegin, {{"id"}}}});
  writer.define(SchemaInfo{SchemaId{1}, {"app", "work", EventKind::kEnd, {{"id"}}}});
  std::array<Word, 500> ids;
  std::array<Event, ids.size()> batch;
  for (uint64_t id = 0; id < records; writer.write(batch)) {
    for (size_t i = 0; i < batch.size(); ++i, ++id) {
      ids[i] = id;
      batch[i] = {kStep * static_cast<int64_t>(id),
                  0ns,
                  &ids[i],
                  static_cast<LaneId>(id % 8),
                  static_cast<SchemaId>(id / 8 % 2),
                  static_cast<Tid>(1 + id % 8),
                  1,
                  Route::kOrdered};
    }
  }
  writer.define(
      SourceStatus{.ledger = {.produced = records, .written = records}, .ending = Ending::kStopped});
  writer.finish();
}

std::string trace_of(uint64_t records) {
  static const TempFolder folder;
  const std::string path = folder / (std::to_string(records) + ".hvt");
  if (::access(path.c_str(), F_OK) != 0) write_trace(path, records);
  return path;
}

Cost run_in_bounded_memory(benchmark::State& state, const Words& arguments) {
  const Cost cost = cost_of(Words{built("bin/hvtrace")} + arguments);
  require(cost.peak_bytes < kMemoryLimit, "it took more than 256 MiB");
  state.counters["peak_MiB"] = static_cast<double>(cost.peak_bytes >> 20);
  return cost;
}

void cut(benchmark::State& state) {
  measure(state, [&] {
    const TempFolder folder;
    const Cost cost = run_in_bounded_memory(
        state, {"export", trace_of(kHugeRecords), "-o", folder / "cut.hvt", "--from", "5s", "--to", "6s"});
    // Both ends are in the window, and no slice is open at its start.
    require(count_records(folder / "cut.hvt").records == 1s / kStep + 1, "the cut has the wrong records");
    state.counters["hvtrace"] = in_seconds(cost.wall);
  });
}
BENCHMARK(cut)->Apply(repeated<5>);

void merge(benchmark::State& state) {
  measure(state, [&] {
    const TempFolder folder;
    const std::string half = trace_of(kHugeRecords / 2);
    const Cost cost = run_in_bounded_memory(
        state, {"merge", "-o", folder / "out.hvt", "-i", half, "-i", half, "--offset", "50ns"});
    require(count_records(folder / "out.hvt").records == kHugeRecords, "the merge lacks records");
    state.counters["hvtrace"] = millions_a_second(kHugeRecords, cost.cpu);
  });
}
BENCHMARK(merge)->Name("merge_files")->Apply(repeated<1>);

// The whole export, about 3 GB, goes to /dev/null. That of its first second is kept, and counted.
void export_slices(benchmark::State& state) {
  measure(state, [&] {
    const TempFolder folder;
    cost_of({built("bin/hvtrace"), "export", trace_of(kHugeRecords), "-o", folder / "part.pftrace", "--to",
             "1s"});
    require(count_perfetto_events(folder / "part.pftrace") == 1s / kStep + 1, "the export lacks events");
    require(::symlink("/dev/null", (folder / "null.pftrace").c_str()) == 0, "cannot link to /dev/null");
    const Cost cost =
        run_in_bounded_memory(state, {"export", trace_of(kHugeRecords), "-o", folder / "null.pftrace"});
    state.counters["hvtrace"] = millions_a_second(kHugeRecords, cost.cpu);
    if (const std::string release = released("bin/hvtrace"); !release.empty()) {
      state.counters["peer"] = rate_of(
          {release, "export", trace_of(kHugeRecords), "-o", folder / "null.pftrace"}, kHugeRecords, 1);
    }
  });
}
BENCHMARK(export_slices)->Name("perfetto/slices")->Apply(repeated<1>);

}  // namespace
}  // namespace hvtrace::test
