// Scheduler events beside trace-cmd: what recording them costs a guest, their size, and printing them.
#include <filesystem>

#include "base/text.hpp"
#include "bench/measure.hpp"
#include "vm/guests.hpp"

namespace hvtrace::test {
namespace {

constexpr uint64_t kRoundTrips = 5000;
// A round trip is two switches at least.
constexpr uint64_t kLeastEvents = 2 * kRoundTrips;
constexpr uint64_t kCrowdMessages = 300'000;
// Every recorder gets these, and 16 MiB a CPU.
const std::string kEvents = " -e sched:sched_switch -e sched:sched_waking ";

// A recording by trace-cmd, and the same events as hvtrace stores them.
struct Pair {
  std::string dat;
  std::string hvt;
  uint64_t events = 0;
  uint64_t dat_event_bytes = 0;  // Its compressed pages alone, without formats and symbols.
};

// trace-cmd records only where it may change the whole kernel's tracing, so both tools run in a guest. Each
// method returns the scene's seconds.
class Guest {
 public:
  Guest(const TempFolder& folder, int cpus)
      : folder_(folder), guest_(test_image(folder, image_arguments()), {.cpus = cpus, .memory_mib = 1024}) {}

  double alone(const std::string& scene) const { return time_of(run("bench-load " + scene)); }

  double under_hvtrace(const std::string& scene, uint64_t least_events) const {
    const std::string output =
        run("hvtrace record --buffer 16MiB -o /tmp/t.hvt" + kEvents + "-- bench-load " + scene);
    fetch("/tmp/t.hvt", folder_ / "live.hvt");
    require_whole(folder_ / "live.hvt", least_events);
    return time_of(output);
  }

  // The agent also has its clock measured all the while, which neither of the others does.
  double under_agent(const std::string& scene, uint64_t least_events,
                     const std::string& hvtrace = built("bin/hvtrace")) const {
    const std::string trace = folder_ / "live.hvt";
    std::filesystem::remove(trace);
    Background recorder({hvtrace, "record", "--vm", guest_.address("g"), "--buffer", "16MiB", "-o", trace,
                         "-e", "g/sched:sched_switch", "-e", "g/sched:sched_waking"});
    // As with the other recorders, the scene begins once the start is complete.
    const auto has_started = [&] { return !read_file(trace).value_or("").empty() && guest_.is_recording(); };
    require(eventually(has_started), "hvtrace did not start: " + recorder.output());
    const double seconds = alone(scene);
    require(recorder.interrupt() == 0, "hvtrace failed: " + recorder.output());
    require_whole(trace, least_events);
    return seconds;
  }

  // With release 1.0 on both ends.
  double under_released_agent(const std::string& scene, uint64_t least_events) const {
    replace_agent("released-agent");
    const double seconds = under_agent(scene, least_events, released("bin/hvtrace"));
    replace_agent("hvtrace-agent");
    return seconds;
  }

  double under_trace_cmd(const std::string& scene, uint64_t least_events, Pair& pair) const {
    const std::string output =
        run("trace-cmd record -b 16384 --compression zstd -o /tmp/t.dat" + kEvents + "bench-load " + scene);
    const std::string name(split(scene, " ").front());
    pair = {folder_ / (name + ".dat"), folder_ / (name + ".hvt")};
    fetch("/tmp/t.dat", pair.dat);
    cost_of({built("bin/hvtrace"), "merge", "-i", pair.dat, "-o", pair.hvt});
    pair.events = require_whole(pair.hvt, least_events);
    for (const std::string_view line : split(output, "\n")) {
      if (line.find(" bytes in size") != std::string_view::npos)
        pair.dat_event_bytes += std::stoull(std::string(line));
    }
    require(pair.dat_event_bytes > 0, "trace-cmd did not give its sizes: " + output);
    return time_of(output);
  }

 private:
  static Words image_arguments() {
    const Words tools{"--file", "/usr/bin/trace-cmd=/bin/trace-cmd",
                      "--file", built("bin/hvtrace") + "=/bin/hvtrace",
                      "--file", built("tests/bench-load") + "=/bin/bench-load"};
    const std::string agent = released("bin/hvtrace-agent");
    return agent.empty() ? tools : tools + Words{"--file", agent + "=/bin/released-agent"};
  }

  void replace_agent(const std::string& name) const {
    run("old=$(pidof hvtrace-agent released-agent); kill $old; while [ -e /proc/$old/exe ]; do usleep 10000; "
        "done; " +
        name + " >/dev/null 2>&1 &");
  }

  static double time_of(const std::string& output) {
    return in_seconds(Nanos{std::stoll(std::string(word_after(output, "took")))});
  }

  static uint64_t require_whole(const std::string& trace, uint64_t least_events) {
    const Counts counts = count_records(trace);
    require(counts.missing == 0 && counts.records >= least_events, trace + " lacks events");
    return counts.records;
  }

  void fetch(const std::string& from, const std::string& to) const {
    write_file(folder_ / "encoded", run("base64 " + from));
    cost_of({"base64", "-d", folder_ / "encoded"}, to);
  }
  std::string run(const std::string& command) const {
    const Finished finished = guest_.shell(command, 900s);
    require(finished.status == 0, command + " failed in the guest: " + finished.output + finished.errors);
    return finished.output;
  }

  const TempFolder& folder_;
  TestGuest guest_;
};

// Each is a multiple of the time that the ping-pong takes untraced.
struct Slowdowns {
  // The recorders take turns, and each is compared with the untraced runs on both sides of its round.
  Slowdowns(const Guest& guest, Pair& recording) {
    const std::string scene = "ping-pong " + std::to_string(kRoundTrips);
    untraced.push_back(guest.alone(scene));
    for (int round = 0; round < 5; ++round) {
      const std::array traced{guest.under_hvtrace(scene, kLeastEvents),
                              guest.under_trace_cmd(scene, kLeastEvents, recording),
                              guest.under_agent(scene, kLeastEvents)};
      const double by_release =
          released("bin/hvtrace").empty() ? 0 : guest.under_released_agent(scene, kLeastEvents);
      const double before = untraced.back();
      const double usual = (before + untraced.emplace_back(guest.alone(scene))) / 2;
      hvtrace.push_back(traced[0] / usual);
      trace_cmd.push_back(traced[1] / usual);
      agent.push_back(traced[2] / usual);
      if (by_release > 0) released_agent.push_back(by_release / usual);
    }
  }

  std::vector<double> hvtrace;
  std::vector<double> trace_cmd;
  std::vector<double> agent;
  std::vector<double> released_agent;  // Empty if release 1.0 is not built.
  std::vector<double> untraced;        // In seconds.
};

// Made once, when first needed. The guest has gone before anything is timed outside it.
struct PingPong {
  // With one CPU, all of the recorder's work counts. And with two, QEMU 7.2 can leave a guest spinning on a
  // stale breakpoint once its tracepoints have been patched often enough.
  PingPong() : slowdowns(Guest(folder, 1), pair) {}

  TempFolder folder;
  Pair pair;
  Slowdowns slowdowns;
};

const PingPong& ping_pong() {
  static const PingPong made;
  return made;
}

const Pair& ping_pong_pair() { return ping_pong().pair; }

const Pair& crowd() {
  static const TempFolder folder;
  static Pair pair;
  if (pair.dat_event_bytes == 0)
    Guest(folder, 2).under_trace_cmd("crowd " + std::to_string(kCrowdMessages), kCrowdMessages, pair);
  return pair;
}

uint64_t count_event_lines(const std::string& path) {
  const std::string text = read_file(path).value_or("");
  const auto is_event = [](std::string_view line) { return line.find("sched_") != std::string_view::npos; };
  return static_cast<uint64_t>(std::ranges::count_if(split(text, "\n"), is_event));
}

void slowdown(benchmark::State& state, std::vector<double> Slowdowns::*recorder) {
  measure(state, [&] {
    const Slowdowns& slowdowns = ping_pong().slowdowns;
    state.counters["hvtrace"] = median(slowdowns.*recorder);
    state.counters["peer"] = median(slowdowns.trace_cmd);
    if (recorder == &Slowdowns::agent && !slowdowns.released_agent.empty())
      state.counters["release_1.0"] = median(slowdowns.released_agent);
    state.counters["untraced_round_trip_us"] = median(slowdowns.untraced) * 1e6 / kRoundTrips;
  });
}
BENCHMARK_CAPTURE(slowdown, , &Slowdowns::hvtrace)->Name("ping_pong/record")->Apply(repeated<1>);
BENCHMARK_CAPTURE(slowdown, , &Slowdowns::agent)->Name("ping_pong/agent")->Apply(repeated<1>);

void disk(benchmark::State& state, const Pair& (*scene)()) {
  measure(state, [&] {
    const Pair& pair = scene();
    const auto events = static_cast<double>(pair.events);
    state.counters["hvtrace"] = static_cast<double>(std::filesystem::file_size(pair.hvt)) / events;
    state.counters["peer"] = static_cast<double>(pair.dat_event_bytes) / events;
    state.counters["events"] = events;
  });
}
BENCHMARK_CAPTURE(disk, ping_pong, ping_pong_pair)->Apply(repeated<1>);
BENCHMARK_CAPTURE(disk, crowd, crowd)->Apply(repeated<1>);

// Each prints once to a file, to have its lines counted, and is timed printing to /dev/null.
void dump(benchmark::State& state) {
  measure(state, [&] {
    const Pair& pair = crowd();
    const TempFolder folder;
    const auto checked_rate = [&](const Words& command) {
      cost_of(command, folder / "text");
      require(count_event_lines(folder / "text") == pair.events,
              command.front() + " did not print every event");
      return rate_of(command, pair.events, 5);
    };
    state.counters["hvtrace"] = checked_rate({built("bin/hvtrace"), "dump", pair.hvt});
    if (const std::string release = released("bin/hvtrace"); !release.empty()) {
      state.counters["release_1.0"] = checked_rate({release, "dump", pair.hvt});
    }
    state.counters["peer"] = checked_rate({"trace-cmd", "report", "-i", pair.dat});
  });
}
BENCHMARK(dump)->Apply(repeated<1>);

void perfetto(benchmark::State& state) {
  measure(state, [&] {
    const Pair& pair = crowd();
    const auto checked_rate = [&](const std::string& program, const Words& options = {}) {
      const TempFolder folder;
      const double rate =
          rate_of(Words{program, "export", pair.hvt, "-o", folder / "t.pftrace"} + options, pair.events, 1);
      require(count_perfetto_events(folder / "t.pftrace") == pair.events, "the export lacks events");
      return rate;
    };
    state.counters["hvtrace"] = checked_rate(built("bin/hvtrace"));
    state.counters["plain"] = checked_rate(built("bin/hvtrace"), {"--no-compress", "--no-why"});
    if (const std::string release = released("bin/hvtrace"); !release.empty()) {
      state.counters["peer"] = checked_rate(release);
    }
  });
}
BENCHMARK(perfetto)->Name("perfetto/crowd")->Apply(repeated<5>);

}  // namespace
}  // namespace hvtrace::test
