// What the service costs: with nothing to do, and with many guests.
#include <fmt/core.h>

#include <thread>

#include "bench/measure.hpp"
#include "file/trace_file.hpp"
#include "support/service.hpp"
#include "support/simulated_guests.hpp"
#include "vm/guests.hpp"

namespace hvtrace::test {
namespace {

constexpr uint32_t kGuests = 64;
constexpr uint64_t kEventsASecondALane = 250;
// A quiet guest's clock map grows for four minutes, so only a longer run shows whether memory levels off.
constexpr int kLoadMinutes = 6;
constexpr double kMiB = 1 << 20;

void idle_service(benchmark::State& state) {
  measure(state, [&] {
    constexpr Nanos kWatched = 20s;
    const TempFolder folder;
    const TestGuest guest(test_image(folder));
    Service service({"--vm", guest.address("web")});
    const auto linked = [&] {
      return service.hvtrace({"status"}).output.find("web      idle") != std::string::npos;
    };
    require(eventually(linked), "the guest did not attach");
    // Whatever a session leaves running counts too.
    require(service.hvtrace({"record", "-d", "200ms"}).status == 0, "the guest could not be recorded");
    const Nanos before = cpu_time_of(service.program().process().pid());
    std::this_thread::sleep_for(kWatched);
    const Nanos used = cpu_time_of(service.program().process().pid()) - before;
    require(linked(), "the guest did not stay attached");
    state.counters["hvtrace"] = 100 * in_seconds(used) / in_seconds(kWatched);
  });
}
BENCHMARK(idle_service)->Apply(repeated<1>);

// By each guest's own count, and by reading the file back.
void check_ledgers(const std::string& path, const SimulatedGuests& guests, benchmark::State& state) {
  const TraceFile file(path);
  const Catalog& catalog = file.catalog();
  std::map<MachineId, uint64_t> produced;
  Ledger all;
  for (const SourceInfo& source : catalog.sources()) {
    const Ledger& ledger = catalog.status(source.id).ledger;
    require(ledger.in_flight() == 0, "a ledger does not balance");
    produced[source.machine] += ledger.produced;
    all.written += ledger.written;
    all.produced += ledger.produced;
  }
  for (const MachineInfo& machine : catalog.machines()) {
    const uint64_t sent = machine.id == kHostMachine ? 0 : guests.sent(machine.name);
    require(produced[machine.id] == sent, fmt::format("{} sent {} events, and its ledgers have {}",
                                                      machine.name, sent, produced[machine.id]));
  }
  require(catalog.machines().size() == kGuests + 1 && count_records(path).records == all.written,
          "the file does not have what its ledgers say");
  state.counters["records"] = static_cast<double>(all.written);
  state.counters["not_written"] = static_cast<double>(all.produced - all.written);
}

// One guest in eight dies every few seconds, and comes back. The figure is the service's peak memory.
void service_load(benchmark::State& state) {
  measure(state, [&] {
    const auto lanes = static_cast<uint32_t>(state.range(0));
    std::vector<GuestConfig> plans;
    for (uint32_t i = 0; i < kGuests; ++i) {
      plans.push_back({"vm" + std::to_string(i), i % 8 == 0 ? Conduct::kComesAndGoes : Conduct::kHonest,
                       lanes, lanes * kEventsASecondALane});
    }
    const SimulatedGuests guests(plans);
    Service service(guests.options());
    require(service.hvtrace({"start", "load", "--no-kernel", "-o", "load.hvt"}).status == 0,
            "it did not start");
    const Nanos began = cpu_time_of(service.program().process().pid());
    for (int minute = 1; minute <= kLoadMinutes; ++minute) {
      std::this_thread::sleep_for(1min);
      state.counters[fmt::format("mib_at_minute_{}", minute)] =
          static_cast<double>(service.memory("VmRSS:")) / kMiB;
    }
    state.counters["cpu_percent"] =
        100 * in_seconds(cpu_time_of(service.program().process().pid()) - began) / (60 * kLoadMinutes);
    require(service.hvtrace({"stop", "load"}).status == 0, "it did not stop");
    state.counters["hvtrace"] = static_cast<double>(service.memory("VmHWM:")) / kMiB;
    state.counters["deaths"] = static_cast<double>(guests.deaths());
    check_ledgers(service.folder() / "load.hvt", guests, state);
  });
}
BENCHMARK(service_load)->ArgName("lanes")->Arg(8)->Arg(80)->Apply(repeated<1>);

}  // namespace
}  // namespace hvtrace::test
