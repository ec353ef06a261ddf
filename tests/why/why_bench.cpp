// The time and memory of `why` on a large trace, beside one reading of it.
#include "bench/measure.hpp"
#include "file/trace_file.hpp"
#include "why/story.hpp"

namespace hvtrace::test {
namespace {

constexpr uint64_t kStoryRecords = 100'000'000;

// Queries that each meet a few short episodes, and five that wait for a lock.
std::string long_story() {
  static const TempFolder folder;
  std::string path = folder / "story.hvt";
  if (::access(path.c_str(), F_OK) == 0) return path;
  Story story(path, {100us, 50us});
  constexpr std::array kUsual{"guest_hog", "sleeps",    "host_hog", "disk_limit",
                              "loopback",  "busy_disk", "runs"};
  for (uint64_t query = 0, slow = 0; story.stage.records() < kStoryRecords; ++query) {
    const bool is_slow = story.stage.records() > (2 * slow + 1) * kStoryRecords / 10;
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
  require(counter.records >= kStoryRecords, "the trace is too short");
  return Nanos{(std::clock() - began) * (1'000'000'000 / CLOCKS_PER_SEC)};
}

void explain_story(benchmark::State& state) {
  measure(state, [&] {
    const TempFolder folder;
    const std::string path = long_story();
    const Nanos reading = time_of_reading(path);
    const Cost cost = cost_of({built("bin/hvtrace"), "why", path}, folder / "answer");
    require(read_file(folder / "answer").value_or("").starts_with("Another thread, or its lock: holder"),
            "the answer is wrong");
    require(cost.peak_bytes < uint64_t{256} << 20, "it took more than 256 MiB");
    state.counters["hvtrace"] = in_seconds(cost.cpu) / in_seconds(reading);
    state.counters["reading_s"] = in_seconds(reading);
    state.counters["why_s"] = in_seconds(cost.cpu);
    state.counters["peak_MiB"] = static_cast<double>(cost.peak_bytes >> 20);
  });
}
BENCHMARK(explain_story)->Name("why")->Apply(repeated<5>);

}  // namespace
}  // namespace hvtrace::test
