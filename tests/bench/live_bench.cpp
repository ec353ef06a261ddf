// How fast an application's events can be recorded with none lost.
#include <filesystem>

#include "base/text.hpp"
#include "bench/measure.hpp"

namespace hvtrace::test {
namespace {

struct Recording {
  uint64_t events = 0;
  bool whole = false;
  Nanos writing{};  // By the application's clock.
  Cost cost{};      // Of the recorder and the application together.
};

// Two seconds at a steady rate. The buffer holds a fortieth of that at 10 M events/s, so it hides no backlog.
Recording record_at(uint64_t millions, const TempFolder& folder) {
  const uint64_t rate = millions * 1'000'000;
  Recording recording{2 * rate};
  recording.cost = cost_of({built("bin/hvtrace"), "record", "--no-kernel", "-e", "bench:*", "--buffer",
                            "16MiB", "-o", folder / "t.hvt", "--", built("tests/bench-load"), "events",
                            std::to_string(recording.events), std::to_string(rate)},
                           folder / "output");
  recording.writing =
      Nanos{std::stoll(std::string(word_after(read_file(folder / "output").value(), "took")))};
  const Counts counts = count_records(folder / "t.hvt");
  require(counts.records + counts.missing == recording.events, "events were neither kept nor counted");
  recording.whole = counts.missing == 0;
  return recording;
}

// The highest rate with no loss, to 2 M events/s, by bisection.
void live(benchmark::State& state) {
  measure(state, [&] {
    const TempFolder folder;
    state.counters["hvtrace"] = 0;
    for (uint64_t kept = 0, lost = 64; kept + 2 < lost;) {
      const uint64_t millions = (kept + lost) / 2;
      const Recording recording = record_at(millions, folder);
      (recording.whole ? kept : lost) = millions;
      if (!recording.whole) continue;
      const auto events = static_cast<double>(recording.events);
      state.counters["hvtrace"] = millions_a_second(recording.events, recording.writing);
      state.counters["cpu_ns_per_event"] = 1e9 * in_seconds(recording.cost.cpu) / events;
      state.counters["bytes_per_event"] =
          static_cast<double>(std::filesystem::file_size(folder / "t.hvt")) / events;
    }
  });
}
BENCHMARK(live)->Apply(repeated<3>);

}  // namespace
}  // namespace hvtrace::test
