// What an event costs its writer, beside LTTng-UST.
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

double number_after(const Finished& finished, const char* word) {
  require(finished.status == 0, finished.errors);
  return std::stod(std::string(word_after(finished.output, word)));
}

// `event` is what both tracers are told to record.
void compare(benchmark::State& state, const std::string& event, int64_t threads, int64_t bursts,
             int64_t events) {
  require(installed("lttng-sessiond") && ::access(built("tests/bench-writer-lttng").c_str(), X_OK) == 0,
          "it needs the packages lttng-tools and liblttng-ust-dev");
  const TempFolder folder;
  const Words work{std::to_string(threads), std::to_string(bursts), std::to_string(events)};
  const auto expected = static_cast<uint64_t>(event == "bench:event" ? threads * bursts * events : 0);

  const Finished ours = run_hvtrace(Words{"record", "--no-kernel", "-e", event, "--buffer", "4MiB", "-o",
                                          folder / "t.hvt", "--", built("tests/bench-writer")} +
                                    work);
  state.counters["hvtrace"] = number_after(ours, "median");
  require(count_records(folder / "t.hvt").records == expected, "hvtrace did not keep every event");

  const Finished theirs = run(Words{"unshare", "--map-root-user", "--mount", "sh", "-c", kUnderLttng,
                                    folder.path(), event, built("tests/bench-writer-lttng")} +
                                  work,
                              {"LTTNG_HOME=" + folder.path()});
  state.counters["peer"] = number_after(theirs, "median");
  require(number_after(theirs, "events") == static_cast<double>(expected), "LTTng did not keep every event");
  if (expected == 0) return;
  state.counters["first_burst_ns"] = number_after(ours, "first");
  state.counters["peer_first_burst_ns"] = number_after(theirs, "first");
}

void writer(benchmark::State& state) {
  measure(state, [&] { compare(state, "bench:event", state.range(0), 21, 50'000); });
}
BENCHMARK(writer)->ArgName("threads")->Arg(1)->Arg(2)->Apply(repeated<3>);

// While a recording wants another event.
void disabled_event(benchmark::State& state) {
  measure(state, [&] { compare(state, "bench:other", 1, 11, 50'000'000); });
}
BENCHMARK(disabled_event)->Apply(repeated<3>);

}  // namespace
}  // namespace hvtrace::test
