// The time and memory of `why` on a large trace, beside one reading of it.
#include "bench/huge_trace.hpp"
#include "bench/measure.hpp"
#include "file/trace_file.hpp"
#include "why/story.hpp"

namespace hvtrace::test {
namespace {

// Queries that each meet a few short episodes, and five that wait for a lock.
std::string long_story() {
  static const TempFolder folder;
  std::string path = folder / "story.hvt";
  if (::access(path.c_str(), F_OK) == 0) return path;
  Story story(path, {100us, 50us});
  constexpr std::array kUsual{"guest_hog", "sleeps",    "host_hog", "disk_limit",
                              "loopback",  "busy_disk", "runs"};
  for (uint64_t query = 0, slow = 0; story.stage.records() < kHugeRecords; ++query) {
    const bool is_slow = story.stage.records() > (2 * slow + 1) * kHugeRecords / 10;
    story.add_query(is_slow ? "lock" : kUsual.at(query % kUsual.size()), is_slow ? 300ms : 200us);
    slow += is_slow ? 1 : 0;
  }
  story.finish();
  return path;
}

// Decodes every record and does nothing with it, which no command can beat.
Nanos time_of_reading(const std::string& path) {
  struct Counter final : Consumer {
    void consume(std::span<const Event> events) override { records += events.size(); }
    uint64_t records = 0;
  } counter;
  const std::clock_t began = std::clock();
  TraceFile(path).replay(counter);
  require(counter.records >= kHugeRecords, "the trace is too short");
  return Nanos{(std::clock() - began) * (1'000'000'000 / CLOCKS_PER_SEC)};
}

void measure_why(benchmark::State& state, const std::string& path, const Words& options,
                 const std::string& verdict) {
  const TempFolder folder;
  const Nanos reading = time_of_reading(path);
  const Cost cost = cost_of(Words{built("bin/hvtrace"), "why", path} + options, folder / "answer");
  require(read_file(folder / "answer").value_or("").starts_with(verdict), "the answer is wrong");
  require(cost.peak_bytes < kMemoryLimit, "it took more than 256 MiB");
  state.counters["hvtrace"] = in_seconds(cost.cpu) / in_seconds(reading);
  state.counters["reading_s"] = in_seconds(reading);
  state.counters["why_s"] = in_seconds(cost.cpu);
  state.counters["peak_MiB"] = static_cast<double>(cost.peak_bytes >> 20);
}

void explain_story(benchmark::State& state) {
  measure(state, [&] { measure_why(state, long_story(), {}, "Another thread, or its lock: holder"); });
}
BENCHMARK(explain_story)->Name("why/kernels")->Apply(repeated<5>);

// Every record is a begin or an end, which is the most work for the first reading.
void explain_slices(benchmark::State& state) {
  measure(state, [&] {
    measure_why(state, trace_of_slices(kHugeRecords), {}, "Unknown: the trace has no scheduler");
  });
}
BENCHMARK(explain_slices)->Name("why/slices")->Apply(repeated<5>);

// Its window is the whole trace, so every record goes through the model.
void explain_thread(benchmark::State& state) {
  measure(state, [&] { measure_why(state, long_story(), {"--thread", "db/holder"}, "A sleep: holder"); });
}
BENCHMARK(explain_thread)->Name("why_thread")->Apply(repeated<1>);

}  // namespace
}  // namespace hvtrace::test
