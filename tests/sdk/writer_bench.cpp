// What an event costs its writer, beside LTTng-UST and release 1.0.
#include "base/text.hpp"
#include "bench/measure.hpp"

namespace hvtrace::test {
namespace {

// Both have 4 MiB for each writer. The daemon is the benchmark's own, behind a private /run and /dev/shm.
constexpr const char* kUnderLttng = R"sh(
set -e
folder=$0 event=$1
shift
mount -t tmpfs none /run
mount -t tmpfs none /dev/shm
lttng-sessiond --no-kernel --group=root --quiet &
trap 'kill $!; wait' EXIT
lttng() { command lttng --no-sessiond --group=root "$@" >/dev/null; }
for _ in $(seq 100); do lttng list 2>/dev/null && break; sleep 0.1; done
lttng create bench --output="$folder/ctf"
lttng enable-channel --userspace --subbuf-size=512K --num-subbuf=8 channel
lttng enable-event --userspace --channel=channel "$event"
lttng start
"$@"
lttng destroy
babeltrace2 "$folder/ctf" --component=sink.utils.counter --params=step=+0 | sed -nE 's/ *([0-9]+) Event messages?/events \1/p'
)sh";

struct WriterWork {
  std::string event;  // What the tracers are told to record.
  std::string fields;
  int64_t threads = 1;
  int64_t bursts = 21;
  int64_t events = 50'000;  // In each burst.

  Words arguments() const {
    return {fields, std::to_string(threads), std::to_string(bursts), std::to_string(events)};
  }
  uint64_t records() const {
    return event == "bench:other" ? 0 : static_cast<uint64_t>(threads * bursts * events);
  }
};

// In nanoseconds of processor time for one event.
struct EventCost {
  double median = 0;
  double first_burst = 0;
  double with_recorder = 0;  // All that both programs took, their start and end included.
};

double number_after(const std::string& output, const char* word) {
  return std::stod(std::string(word_after(output, word)));
}

// `build` is `built` or `released`. The writer is the same program for both, with that build's library.
EventCost under_hvtrace(const WriterWork& work, std::string (*build)(const std::string&)) {
  const TempFolder folder;
  const Cost cost = cost_of(
      Words{"env", "LD_LIBRARY_PATH=" + build("lib"), build("bin/hvtrace"), "record", "--no-kernel", "-e",
            work.event, "--buffer", "4MiB", "-o", folder / "t.hvt", "--", built("tests/bench-writer")} +
          work.arguments(),
      folder / "output");
  require(count_records(folder / "t.hvt").records == work.records(),
          build("bin/hvtrace") + " did not keep every event");
  const std::string output = read_file(folder / "output").value();
  return {
      number_after(output, "median"), number_after(output, "first"),
      static_cast<double>(cost.cpu.count()) / static_cast<double>(work.threads * work.bursts * work.events)};
}

EventCost under_lttng(const WriterWork& work) {
  require(installed("lttng-sessiond") && ::access(built("tests/bench-writer-lttng").c_str(), X_OK) == 0,
          "it needs the packages lttng-tools and liblttng-ust-dev");
  const TempFolder folder;
  const Finished finished = run(Words{"unshare", "--map-root-user", "--mount", "sh", "-c", kUnderLttng,
                                      folder.path(), work.event, built("tests/bench-writer-lttng")} +
                                    work.arguments(),
                                {"LTTNG_HOME=" + folder.path()});
  require(finished.status == 0, finished.errors);
  require(number_after(finished.output, "events") == static_cast<double>(work.records()),
          "LTTng did not keep every event");
  return {number_after(finished.output, "median"), number_after(finished.output, "first")};
}

void compare_writers(benchmark::State& state, const WriterWork& work) {
  measure(state, [&] {
    const EventCost ours = under_hvtrace(work, built);
    const EventCost theirs = under_lttng(work);
    state.counters["hvtrace"] = ours.median;
    state.counters["peer"] = theirs.median;
    if (!released("bin/hvtrace").empty())
      state.counters["release_1.0_ns"] = under_hvtrace(work, released).median;
    if (work.records() == 0) return;
    state.counters["first_burst_ns"] = ours.first_burst;
    state.counters["peer_first_burst_ns"] = theirs.first_burst;
  });
}

void writer(benchmark::State& state) {
  compare_writers(state, {.event = "bench:event", .fields = "integers", .threads = state.range(0)});
}
BENCHMARK(writer)->ArgName("threads")->Arg(1)->Arg(2)->Apply(repeated<3>);

void writer_string(benchmark::State& state) {
  compare_writers(state, {.event = "bench:string", .fields = "string"});
}
BENCHMARK(writer_string)->Apply(repeated<3>);

// As a percentage of what LTTng-UST's writer takes by itself, without its daemons.
void writer_and_recorder(benchmark::State& state) {
  measure(state, [&] {
    const WriterWork work{.event = "bench:event", .fields = "integers", .bursts = 61};
    const double ours = under_hvtrace(work, built).with_recorder;
    const double theirs = under_lttng(work).median;
    state.counters["hvtrace"] = 100 * ours / theirs;
    state.counters["both_ns"] = ours;
    state.counters["lttng_writer_ns"] = theirs;
    if (!released("bin/hvtrace").empty())
      state.counters["release_1.0_percent"] = 100 * under_hvtrace(work, released).with_recorder / theirs;
  });
}
BENCHMARK(writer_and_recorder)->Apply(repeated<3>);

// While a recording wants another event.
void disabled_event(benchmark::State& state) {
  compare_writers(state, {.event = "bench:other", .fields = "integers", .bursts = 11, .events = 50'000'000});
}
BENCHMARK(disabled_event)->Apply(repeated<3>);

}  // namespace
}  // namespace hvtrace::test
