// How the recorder's cost grows with the number of short-lived programs. The programs' own time is left out.
#include <unistd.h>

#include <algorithm>

#include "base/text.hpp"
#include "bench/growth.hpp"
#include "support/service.hpp"

namespace hvtrace::test {
namespace {

// Of a copy of /proc/PID/stat: user and system time, the process's own or that of its ended children.
Nanos cpu_in_stat(const std::string& path, bool children) {
  const std::string stat = read_file(path).value();
  const std::vector<std::string_view> fields = split(std::string_view(stat).substr(stat.rfind(')') + 2), " ");
  const size_t first = children ? 13 : 11;
  const int64_t ticks =
      parse_integer<int64_t>(fields.at(first)).value() + parse_integer<int64_t>(fields.at(first + 1)).value();
  return ticks * Nanos{1s} / ::sysconf(_SC_CLK_TCK);
}

Cost record_crowd(const Words& prefix, const Words& options, uint64_t count) {
  const TempFolder folder;
  const TempFolder traces;
  Cost cost = cost_of(prefix + Words{built("bin/hvtrace"), "record", "--no-kernel", "-o", traces / "t.hvt"} +
                      options +
                      Words{"--", "sh", "-c", R"("$@" && cat /proc/$$/stat >"$0"; exit)", folder / "stat",
                            built("tests/sdk-crowd"), "passing", std::to_string(count)});
  cost.cpu -= cpu_in_stat(folder / "stat", true);
  // The last file's ledgers count those of earlier files as missing.
  const Counts counts = count_records(traces / list_folder(traces.path()).back());
  const uint64_t written = 3 * count - (count + 9) / 10;
  require(counts.records + counts.missing == written, "the ledgers do not count every program's records");
  return cost;
}

GrowingJob standalone_job(const std::string& name, const Words& options) {
  return {name, [=](uint64_t count) { return record_crowd({}, Words{"--standalone"} + options, count); }};
}

// The time is that of the service and its client together, and the memory that of the larger.
Cost record_passing_in_service(uint64_t count) {
  Service service;
  Cost cost = record_crowd(Words{"env"} + service.environment(), {}, count);
  cost.cpu += cpu_in_stat("/proc/" + std::to_string(raw(service.program().process().pid())) + "/stat", false);
  cost.peak_bytes = std::max(cost.peak_bytes, service.memory("VmHWM:"));
  return cost;
}

void recording_passing_programs(benchmark::State& state) {
  measure_growth(state, 4000,
                 {standalone_job("file", {}),
                  standalone_job("rotation", {"--rotate", "1s"}),
                  standalone_job("ring", {"--mode", "ring", "--size", "1MiB"}),
                  {"service", record_passing_in_service}});
}
BENCHMARK(recording_passing_programs)->Name("growth/recording_short_lived_programs")->Apply(repeated<1>);

}  // namespace
}  // namespace hvtrace::test
