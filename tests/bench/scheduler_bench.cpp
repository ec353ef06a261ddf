// Scheduler events beside trace-cmd: what recording them costs a guest, their size, and printing them.
#include <filesystem>

#include "base/text.hpp"
#include "bench/measure.hpp"
#include "vm/guests.hpp"

namespace hvtrace::test {
namespace {

constexpr uint64_t kRoundTrips = 20'000;
constexpr uint64_t kCrowdMessages = 300'000;

// A recording by trace-cmd, and the same events as hvtrace stores them.
struct Pair {
  std::string dat;
  std::string hvt;
  uint64_t events = 0;
  uint64_t dat_event_bytes = 0;  // Its compressed pages alone, without formats and symbols.
};

// Both tools record the same two events there, with 16 MiB a CPU. Each method returns the scene's seconds.
class Guest {
 public:
  Guest(const TempFolder& folder, int cpus)
      : folder_(folder),
        guest_(test_image(folder, {"--file", "/usr/bin/trace-cmd=/bin/trace-cmd", "--file",
                                   built("tests/bench-load") + "=/bin/bench-load"}),
               {.cpus = cpus, .memory_mib = 1024}) {}

  double alone(const std::string& scene) const { return time_of(run("bench-load " + scene)); }

  // The guest's agent sends them to the host, as in any recording.
  double under_hvtrace(const std::string& scene, uint64_t least_events) const {
    const std::string trace = folder_ / "live.hvt";
    Background recorder({built("bin/hvtrace"), "record", "--vm", guest_.address("g"), "--buffer", "16MiB",
                         "-o", trace, "-e", "g/sched:sched_switch", "-e", "g/sched:sched_waking"});
    require(eventually([&] { return guest_.is_recording(); }), "hvtrace did not start: " + recorder.output());
    const double seconds = alone(scene);
    require(recorder.interrupt() == 0, "hvtrace failed: " + recorder.output());
    const Counts counts = count_records(trace);
    require(counts.missing == 0 && counts.records >= least_events,
            "hvtrace lost events: " + recorder.output());
    return seconds;
  }

  double under_trace_cmd(const std::string& scene, uint64_t least_events, Pair& pair) const {
    const std::string output =
        run("trace-cmd record -b 16384 --compression zstd -o /tmp/t.dat -e sched:sched_switch "
            "-e sched:sched_waking bench-load " +
            scene);
    const std::string name(split(scene, " ").front());
    pair = {folder_ / (name + ".dat"), folder_ / (name + ".hvt")};
    write_file(folder_ / "encoded", run("base64 /tmp/t.dat"));
    cost_of({"base64", "-d", folder_ / "encoded"}, pair.dat);
    cost_of({built("bin/hvtrace"), "merge", "-i", pair.dat, "-o", pair.hvt});
    const Counts counts = count_records(pair.hvt);
    require(counts.missing == 0 && counts.records >= least_events, "trace-cmd lost events");
    pair.events = counts.records;
    for (const std::string_view line : split(output, "\n")) {
      if (line.find(" bytes in size") != std::string_view::npos)
        pair.dat_event_bytes += std::stoull(std::string(line));
    }
    require(pair.dat_event_bytes > 0, "trace-cmd did not give its sizes: " + output);
    return time_of(output);
  }

 private:
  static double time_of(const std::string& output) {
    return in_seconds(Nanos{std::stoll(std::string(word_after(output, "took")))});
  }

  std::string run(const std::string& command) const {
    const Finished finished = guest_.shell(command, 900s);
    require(finished.status == 0, command + " failed in the guest: " + finished.output + finished.errors);
    return finished.output;
  }

  const TempFolder& folder_;
  TestGuest guest_;
};

// The guest has gone before anything is timed outside it.
struct Recordings {
  Recordings() {
    const Guest guest(folder, 2);
    guest.under_trace_cmd("ping-pong " + std::to_string(kRoundTrips), 2 * kRoundTrips, ping_pong);
    guest.under_trace_cmd("crowd " + std::to_string(kCrowdMessages), kCrowdMessages, crowd);
  }

  TempFolder folder;
  Pair ping_pong;
  Pair crowd;
};

const Recordings& recordings() {
  static const Recordings made;
  return made;
}

uint64_t count_event_lines(const std::string& path) {
  const std::string text = read_file(path).value_or("");
  const auto is_event = [](std::string_view line) { return line.find("sched_") != std::string_view::npos; };
  return static_cast<uint64_t>(std::ranges::count_if(split(text, "\n"), is_event));
}

void ping_pong(benchmark::State& state) {
  measure(state, [&] {
    const TempFolder folder;
    const Guest guest(folder, static_cast<int>(state.range(0)));
    const std::string scene = "ping-pong " + std::to_string(kRoundTrips);
    std::vector<double> alone;
    std::vector<double> hvtrace;
    std::vector<double> trace_cmd;
    // In turns, so that all three meet the same load. A round trip is two switches at least.
    for (int run = 0; run < 5; ++run) {
      Pair unused;
      alone.push_back(guest.alone(scene));
      hvtrace.push_back(guest.under_hvtrace(scene, 2 * kRoundTrips));
      trace_cmd.push_back(guest.under_trace_cmd(scene, 2 * kRoundTrips, unused));
    }
    state.counters["hvtrace"] = median(hvtrace) / median(alone);
    state.counters["peer"] = median(trace_cmd) / median(alone);
    state.counters["untraced_round_trip_us"] = median(alone) * 1e6 / kRoundTrips;
  });
}
// The ping-pong keeps to one CPU. With two, the recorder has the other.
BENCHMARK(ping_pong)->ArgName("cpus")->Arg(2)->Arg(1)->Apply(repeated<1>);

void disk(benchmark::State& state, Pair Recordings::*which) {
  measure(state, [&] {
    const Pair& pair = recordings().*which;
    const auto events = static_cast<double>(pair.events);
    state.counters["hvtrace"] = static_cast<double>(std::filesystem::file_size(pair.hvt)) / events;
    state.counters["peer"] = static_cast<double>(pair.dat_event_bytes) / events;
    state.counters["events"] = events;
  });
}
BENCHMARK_CAPTURE(disk, ping_pong, &Recordings::ping_pong)->Apply(repeated<1>);
BENCHMARK_CAPTURE(disk, crowd, &Recordings::crowd)->Apply(repeated<1>);

// Each prints once to a file, to have its lines counted, and is timed printing to /dev/null.
void dump(benchmark::State& state) {
  measure(state, [&] {
    const Pair& pair = recordings().crowd;
    const auto rate_of = [&](const Words& command) {
      cost_of(command, recordings().folder / "text");
      require(count_event_lines(recordings().folder / "text") == pair.events,
              command.front() + " did not print every event");
      std::vector<double> rates(3);
      for (double& rate : rates) rate = millions_a_second(pair.events, cost_of(command).cpu);
      return median(rates);
    };
    state.counters["hvtrace"] = rate_of({built("bin/hvtrace"), "dump", pair.hvt});
    state.counters["peer"] = rate_of({"trace-cmd", "report", "-i", pair.dat});
  });
}
BENCHMARK(dump)->Apply(repeated<1>);

void perfetto(benchmark::State& state) {
  measure(state, [&] {
    const Pair& pair = recordings().crowd;
    const TempFolder folder;
    const Cost cost = cost_of({built("bin/hvtrace"), "export", pair.hvt, "-o", folder / "t.pftrace"});
    require(count_perfetto_events(folder / "t.pftrace") == pair.events, "the export lacks events");
    state.counters["hvtrace"] = millions_a_second(pair.events, cost.cpu);
  });
}
BENCHMARK(perfetto)->Name("perfetto/crowd")->Apply(repeated<5>);

}  // namespace
}  // namespace hvtrace::test
