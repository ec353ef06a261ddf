// Benchmarks with real guests. Each builds an image, runs inside_rig_bench.cpp or guest_cost_bench.cpp, and
// reports the figures that the program prints.
#include <benchmark/benchmark.h>

#include "base/text.hpp"
#include "bench/measure.hpp"
#include "vm/guests.hpp"

namespace hvtrace::test {
namespace {

enum class Platform : uint8_t { kEmulated, kNestedKvm };

// With no programs of its own running, and with release 1.0's agent too if that is there.
void build_bench_image(const TempFolder& folder, Words arguments) {
  arguments = arguments + Words{"--file", guest_script("shell") + "=/services/shell", "--module", "ptp_kvm"};
  if (const std::string agent = released("bin/hvtrace-agent"); !agent.empty())
    arguments = arguments + Words{"--file", agent + "=/bin/released-agent"};
  const GuestImage image(folder.path(), arguments);
}

Finished run_in_rig(const std::string& command) {
  const std::string release = released("").empty() ? "" : "HVTRACE_RELEASE_BUILD=" + released("") + " ";
  return in_a_rig("a benchmark",
                  [&](const Rig& rig) { return rig.run_with_console_copy(release + command, 1600s); });
}

void report_figures(benchmark::State& state, Platform platform, const std::string& command) {
  const Finished finished = platform == Platform::kEmulated
                                ? run_and_capture({.command = {"sh", "-c", "exec " + command}}, 800s)
                                : run_in_rig(command);
  require(finished.status == 0, finished.output + finished.errors);
  for (const std::string_view line : split(finished.output, "\n")) {
    const auto words = split(line, " ");
    if (words.size() == 3 && words[0] == "figure")
      state.counters[std::string(words[1])] = std::stod(std::string(words[2]));
  }
}

void nested_kvm(benchmark::State& state) {
  measure(state, [&] {
    const TempFolder folder;
    build_bench_image(
        folder, {"--module", "vmw_vsock_virtio_transport", "--file", "/usr/bin/trace-cmd=/bin/trace-cmd"});
    report_figures(state, Platform::kNestedKvm, built("tests/inside-rig-bench") + " " + folder.path());
  });
}

// Makes the guest's disk, and returns what its image needs.
Words prepare_work(const std::string& work, const std::string& disk) {
  if (work == "idle") return {};
  if (work == "disk") {
    write_file(disk, std::string(size_t{16} << 20, 'x'));
    return {"--module", "virtio_blk", "--file", built("tests/disk-requests") + "=/bin/disk-requests"};
  }
  return prepare_database(disk);
}

void guest_cost(benchmark::State& state, const std::string& work, Platform platform) {
  measure(state, [&] {
    const TempFolder folder;
    build_bench_image(folder, prepare_work(work, folder / "disk"));
    report_figures(state, platform, built("tests/guest-cost") + " " + work + " " + folder.path());
  });
}

BENCHMARK(nested_kvm)->Apply(repeated<1>);
BENCHMARK_CAPTURE(guest_cost, , "idle", Platform::kEmulated)->Name("idle_guest")->Apply(repeated<1>);
BENCHMARK_CAPTURE(guest_cost, , "disk", Platform::kEmulated)
    ->Name("busy_guest/disk/emulated")
    ->Apply(repeated<1>);
BENCHMARK_CAPTURE(guest_cost, , "disk", Platform::kNestedKvm)
    ->Name("busy_guest/disk/kvm")
    ->Apply(repeated<1>);
BENCHMARK_CAPTURE(guest_cost, , "pgbench", Platform::kEmulated)
    ->Name("busy_guest/pgbench/emulated")
    ->Apply(repeated<1>);
BENCHMARK_CAPTURE(guest_cost, , "pgbench", Platform::kNestedKvm)
    ->Name("busy_guest/pgbench/kvm")
    ->Apply(repeated<1>);

}  // namespace
}  // namespace hvtrace::test
