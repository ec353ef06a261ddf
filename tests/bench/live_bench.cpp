// How fast an application's events can be recorded to a file with none lost, beside release 1.0.
#include <filesystem>

#include "base/machine_clock.hpp"
#include "base/text.hpp"
#include "bench/measure.hpp"
#include "support/service.hpp"

namespace hvtrace::test {
namespace {

// A recorder that needs longer than this to start and to finish had fallen behind, and only queued the rest.
constexpr Nanos kLongestCatchingUp = 400ms;

struct LiveBuild {
  std::string hvtrace;
  std::string load;
};

struct LiveResult {
  bool kept_up = false;
  double millions_a_second = 0;  // By the application's clock.
  double cpu_ns_per_event = 0;   // Of the recorder, the service and the application together.
  double bytes_per_event = 0;
};

// Two seconds at a steady rate. The buffer holds a fortieth of that at 10 M events/s, so it hides no backlog.
LiveResult record_at(const LiveBuild& build, Service* service, uint64_t millions) {
  const TempFolder folder;
  const uint64_t rate = millions * 1'000'000;
  const uint64_t events = 2 * rate;
  const auto service_cpu = [&] {
    clockid_t clock{};
    if (service == nullptr) return 0ns;
    require(::clock_getcpuclockid(raw(service->program().process().pid()), &clock) == 0,
            "the service has ended");
    return read_clock(clock);
  };
  const Nanos before = service_cpu();
  const Cost cost = cost_of(
      Words{"env"} +
          (service != nullptr ? service->environment() : Words{"HVTRACE_SERVICE=" + folder / "none"}) +
          Words{build.hvtrace, "record", "--no-kernel", "-e", "bench:*", "--buffer", "16MiB", "-o",
                folder / "t.hvt", "--", build.load, "events", std::to_string(events), std::to_string(rate)},
      folder / "output");
  const Nanos cpu = cost.cpu + service_cpu() - before;
  const Nanos writing{std::stoll(std::string(word_after(read_file(folder / "output").value(), "took")))};
  const Counts counts = count_records(folder / "t.hvt");
  require(counts.records + counts.missing == events, "events were neither kept nor counted");
  const auto count = static_cast<double>(events);
  return {counts.missing == 0 && cost.wall - writing < kLongestCatchingUp, millions_a_second(events, writing),
          1e9 * in_seconds(cpu) / count,
          static_cast<double>(std::filesystem::file_size(folder / "t.hvt")) / count};
}

// The highest rate with no loss, to 2 M events/s, by bisection.
LiveResult highest_rate(const LiveBuild& build, bool through_service) {
  std::optional<Service> service;
  if (through_service) service.emplace(Words{}, build.hvtrace);
  LiveResult best;
  for (uint64_t kept = 0, lost = 64; kept + 2 < lost;) {
    const uint64_t millions = (kept + lost) / 2;
    const LiveResult result = record_at(build, service ? &*service : nullptr, millions);
    (result.kept_up ? kept : lost) = millions;
    if (result.kept_up) best = result;
  }
  return best;
}

void live(benchmark::State& state, bool through_service) {
  measure(state, [&] {
    const LiveBuild ours{built("bin/hvtrace"), built("tests/bench-load")};
    const LiveResult result = highest_rate(ours, through_service);
    state.counters["hvtrace"] = result.millions_a_second;
    state.counters["cpu_ns_per_event"] = result.cpu_ns_per_event;
    state.counters["bytes_per_event"] = result.bytes_per_event;

    LiveBuild release{released("bin/hvtrace"), released("tests/bench-load")};
    if (release.hvtrace.empty()) return;
    if (!std::filesystem::exists(release.load)) release.load = ours.load;
    const LiveResult old = highest_rate(release, through_service);
    state.counters["peer"] = old.millions_a_second;
    state.counters["release_cpu_ns_per_event"] = old.cpu_ns_per_event;
    state.counters["release_bytes_per_event"] = old.bytes_per_event;
  });
}
BENCHMARK_CAPTURE(live, standalone, false)->Apply(repeated<1>);
BENCHMARK_CAPTURE(live, service, true)->Apply(repeated<1>);

}  // namespace
}  // namespace hvtrace::test
