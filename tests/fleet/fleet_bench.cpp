// What serving a fleet costs: the Parquet export, the metrics, and the bytes of an hour.
#include <filesystem>
#include <thread>

#include "base/machine_clock.hpp"
#include "base/text.hpp"
#include "bench/huge_trace.hpp"
#include "bench/measure.hpp"
#include "fleet/hogged_guest.hpp"
#include "support/service.hpp"

namespace hvtrace::test {
namespace {

constexpr uint64_t kExportedRecords = 20'000'000;

uint64_t peak_bytes_of(const std::string& pid) {
  return parse_integer<uint64_t>(word_after(read_file("/proc/" + pid + "/status").value_or(""), "VmHWM:"))
             .value_or(0)
         << 10;
}

// The export is two processes, so the rate is by the wall clock, and the memory is the sum of their peaks.
void measure_parquet(benchmark::State& state, const std::string& trace) {
  const TempFolder folder;
  const uint64_t records = count_records(trace).records;
  const Words command{built("bin/hvtrace"), "export", trace, "-o", folder / "t.parquet"};
  std::map<std::string, uint64_t> peaks;
  for (Background watched(command); !watched.process().wait(20ms);) {
    const std::string own = std::to_string(raw(watched.process().pid()));
    for (const std::string& pid : {own, trimmed(read_line("/proc/" + own + "/task/" + own + "/children"))})
      peaks[pid] = std::max(peaks[pid], peak_bytes_of(pid));
  }
  uint64_t peak = 0;
  for (const auto& [pid, bytes] : peaks) peak += bytes;
  require(peak < kMemoryLimit, "it took more than 256 MiB");
  const Cost cost = cost_of(command);
  const Finished counted =
      run({tool("duckdb/bin/duckdb"), "-csv", "-noheader", "-c",
           "SELECT count(*) FROM '" + folder / "t.parquet" + "' WHERE name NOT LIKE 'hvtrace:%'"});
  require(trimmed(counted.output) == std::to_string(records), "the export lacks records: " + counted.errors);
  state.counters["hvtrace"] = millions_a_second(records, cost.wall);
  state.counters["by_cpu_time"] = millions_a_second(records, cost.cpu);
  state.counters["json_lines"] =
      rate_of({built("bin/hvtrace"), "dump", trace, "--format", "jsonl"}, records, 1);
  state.counters["peak_MiB"] = static_cast<double>(peak >> 20);
  state.counters["bytes_a_record"] =
      static_cast<double>(std::filesystem::file_size(folder / "t.parquet")) / static_cast<double>(records);
}

void parquet_of_slices(benchmark::State& state) {
  measure(state, [&] { measure_parquet(state, trace_of_slices(kExportedRecords)); });
}
BENCHMARK(parquet_of_slices)->Name("parquet/slices")->Apply(repeated<3>);

// The default events of this machine, while programs pass messages and start other programs.
void parquet_of_kernel(benchmark::State& state) {
  measure(state, [&] {
    static const TempFolder folder;
    if (!std::filesystem::exists(folder / "t.hvt")) {
      cost_of({built("bin/hvtrace"), "record", "--standalone", "--buffer", "64MiB", "-o", folder / "t.hvt",
               "--", "sh", "-c",
               "for i in $(seq 6000); do /bin/true; done & " + built("tests/bench-load") +
                   " crowd 5000000; wait"});
    }
    measure_parquet(state, folder / "t.hvt");
  });
}
BENCHMARK(parquet_of_kernel)->Name("parquet/kernel")->Apply(repeated<3>);

double percent_of_a_core(Pid process, const std::function<void()>& meanwhile) {
  const Nanos began = absolute_now();
  const Nanos before = cpu_time_of(process);
  meanwhile();
  return 100 * in_seconds(cpu_time_of(process) - before) / in_seconds(absolute_now() - began);
}

// The figure is the service's time and what the guest's QEMU takes more, together.
void idle_metrics(benchmark::State& state) {
  measure(state, [&] {
    const auto watch = [] { std::this_thread::sleep_for(30s); };
    const TempFolder folder;
    TestGuest guest(test_image(folder));
    // The guest's shell would poll its port.
    guest.shell_without_answer("kill $(pidof shell demo-client)");
    std::this_thread::sleep_for(5s);
    const Pid qemu = guest.qemu.process().pid();
    const double alone = percent_of_a_core(qemu, watch);
    Service service({"--vm", guest.address("web", true), "--metrics", folder / "m.prom"});
    std::this_thread::sleep_for(5s);
    double watched = 0;
    const double own = percent_of_a_core(service.program().process().pid(),
                                         [&] { watched = percent_of_a_core(qemu, watch); });
    const std::string metrics = read_file(folder / "m.prom").value_or("");
    require(metrics.find(R"(hvtrace_vm_state{vm="web",state="recording"} 1)") != std::string::npos &&
                metrics.find("hvtrace_vcpu_seconds_total") != std::string::npos,
            "the guest has no metrics");
    state.counters["hvtrace"] = own + watched - alone;
    state.counters["service"] = own;
    state.counters["qemu_alone"] = alone;
    state.counters["qemu_watched"] = watched;
  });
}
BENCHMARK(idle_metrics)->Apply(repeated<3>);

uint64_t bytes_under(const std::string& folder) {
  uint64_t bytes = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder))
    bytes += entry.is_regular_file() ? entry.file_size() : 0;
  return bytes;
}

// A host with one guest, which is idle or reads its disk as fast as it can.
void fleet_bytes(benchmark::State& state) {
  measure(state, [&] {
    constexpr Nanos kRecorded = 60s;
    const TempFolder folder;
    HoggedGuest vm;
    if (state.range(0) != 0) vm.guest.shell("disk-requests /dev/vda 3600 >/dev/null 2>&1 &");
    const std::string trace = folder / "t.hvt";
    cost_of({built("bin/hvtrace"), "record", "--standalone", "--vm", vm.guest.address("db", true), "-d",
             format_duration(kRecorded), "-o", trace});
    cost_of(
        {built("bin/hvtrace"), "export", trace, "-o", folder / "t.parquet", "--tables", folder / "tables"});
    const Counts counts = count_records(trace);
    const auto an_hour = [&](uint64_t bytes) { return static_cast<double>(bytes * (1h / kRecorded)) / 1e6; };
    state.counters["hvtrace"] = an_hour(bytes_under(folder / "tables"));
    state.counters["hvt"] = an_hour(std::filesystem::file_size(trace));
    state.counters["parquet"] = an_hour(std::filesystem::file_size(folder / "t.parquet"));
    state.counters["records_a_second"] = static_cast<double>(counts.records) / in_seconds(kRecorded);
  });
}
BENCHMARK(fleet_bytes)->ArgName("busy")->Arg(0)->Arg(1)->Apply(repeated<1>);

}  // namespace
}  // namespace hvtrace::test
