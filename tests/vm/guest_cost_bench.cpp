// guest-cost idle|disk|pgbench FOLDER: what being recorded costs a guest. One guest takes turns: recorded by
// this build and by release 1.0, each with its own agent and the default events, and with those events on but
// never read. Each turn is compared with the untraced turns on both sides of it, since a shared machine's
// speed drifts. FOLDER has the guest's image and disk. Inside a Rig the guest runs on KVM, and elsewhere it
// is emulated. The program prints "figure NAME VALUE" for rig_bench.cpp.
#include <sys/socket.h>

#include <csignal>
#include <thread>

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/unix_socket.hpp"
#include "file/trace_file.hpp"
#include "sources/kernel/event_sets.hpp"
#include "sources/kernel/tracefs.hpp"
#include "vm/guests.hpp"

namespace hvtrace::test {
namespace {

constexpr int kTurnSeconds = 3;

struct Tracer {
  std::string name;
  std::string cost_name;
  std::string recorder{};  // Empty for the tracepoints alone.
  std::string agent{};
  Words options{};
  std::vector<double> results{};
  std::vector<double> costs{};
  std::vector<double> bounds_us{};
};

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values.at((values.size() - 1) / 2) + values.at(values.size() / 2)) / 2;
}

std::string must_run(const TestGuest& guest, const std::string& line) {
  const Finished finished = guest.shell(line, 200s);
  if (finished.status != 0)
    throw Error("`" + line + "` failed in the guest: " + finished.output + guest.qemu.console());
  return finished.output;
}

double percent_of_a_core(TestGuest& guest) {
  // The guest's shell polls its port unless somebody is connected to it.
  const Fd shell = connect_unix(guest.qemu.socket_of("shell"), SOCK_STREAM);
  std::this_thread::sleep_for(500ms);
  clockid_t qemu{};
  if (::clock_getcpuclockid(raw(guest.qemu.process().pid()), &qemu) != 0) throw Error("QEMU has ended");
  const Nanos used = read_clock(qemu);
  const Nanos start = absolute_now();
  std::this_thread::sleep_for(kTurnSeconds * 1s);
  return 100.0 * static_cast<double>((read_clock(qemu) - used).count()) /
         static_cast<double>((absolute_now() - start).count());
}

double throughput(const TestGuest& guest, const std::string& work) {
  const std::string seconds = std::to_string(kTurnSeconds);
  const std::string output = must_run(
      guest, work == "disk"
                 ? "disk-requests /dev/vda " + seconds
                 : kPostgresPrograms + ("/pgbench -h /tmp -U bench -n -c 2 -T " + seconds + " postgres"));
  const std::string label = "tps = ";
  if (output.find(label) == std::string::npos) throw Error("the guest gave no rate: " + output);
  return std::stod(output.substr(output.find(label) + label.size()));
}

// Throws Error if the guest's kernel had no records, or if any record is missing.
double median_bound_us(const std::string& path) {
  const TraceFile file(path);
  std::optional<Nanos> bound;
  for (const SourceInfo& source : file.catalog().sources()) {
    const SourceStatus& status = file.catalog().status(source.id);
    if (status.ledger.lost > 0) throw Error("records of " + source.name + " were lost");
    if (source.machine != kHostMachine && source.role == SourceRole::kKernel && status.ledger.written > 0)
      bound = status.median_error;
  }
  if (!bound) throw Error("the guest's kernel was not recorded");
  return static_cast<double>(bound->count()) / 1000;
}

// The least that any tracer of these events could cost: both kernels write them, and overwrite them unread.
double with_tracepoints_alone(const TestGuest& guest, const std::function<double()>& work) {
  const std::string tracefs = find_tracefs();
  const TracefsInstance host(tracefs);
  host.set("trace_clock", "boot");
  // The first turn's agent has mounted the guest's tracefs.
  const std::string instance = "/sys/kernel/tracing/instances/unread";
  std::string enable = "mkdir " + instance + " && cd " + instance + " && echo boot >trace_clock";
  for (const std::string& name : available_tracepoints(tracefs)) {
    if (!in_default_set(name)) continue;
    const std::string file = folder_of_tracepoint(name) + "/enable";
    host.set(file, "1");
    if (!name.starts_with("kvm:")) enable += " && echo 1 >" + file;
  }
  host.set("tracing_on", "1");
  must_run(guest, "(" + enable + ")");
  const double result = work();
  must_run(guest, "grep -q sched_switch " + instance + "/trace && rmdir " + instance);
  return result;
}

void take_turn(const TestGuest& guest, Tracer& tracer, const std::function<double()>& work) {
  if (tracer.recorder.empty()) return tracer.results.push_back(with_tracepoints_alone(guest, work));
  const TempFolder folder;
  const std::string path = folder / "t.hvt";
  guest.start_agent(tracer.agent + " --listen serial");
  Background recorder(Words{tracer.recorder, "record", "--vm", guest.address("g"), "-o", path} +
                      tracer.options);
  const auto begun = [&] { return !read_file(path).value_or("").empty(); };
  eventually([&] { return begun() || recorder.process().wait(0s); }, 120s);
  if (!begun()) throw Error(tracer.name + " did not start: " + recorder.output());
  tracer.results.push_back(work());
  if (recorder.interrupt() != 0) throw Error(tracer.name + " failed: " + recorder.output());
  guest.start_agent({});
  tracer.bounds_us.push_back(median_bound_us(path));
}

void print_figure(const std::string& name, double value) {
  std::printf("figure %s %f\n", name.c_str(), value);
}

void measure_cost(const std::string& work, const std::string& folder) {
  QemuOptions options{.memory_mib = 512,
                      .kernel_arguments = "agent=none",
                      .accelerator = inside_rig() ? Accelerator::kKvm : Accelerator::kEmulation};
  // The host's cache answers every request, so that no real disk hides the tracer's cost.
  if (work != "idle") options.extra = {"-drive", "if=virtio,format=raw,snapshot=on,file=" + folder + "/disk"};
  TestGuest guest(GuestImage(folder), options);
  if (work == "pgbench") must_run(guest, std::string("start-database ") + kPostgresPrograms);
  const auto once = [&] { return work == "idle" ? percent_of_a_core(guest) : throughput(guest, work); };
  if (work != "idle") once();

  std::vector<double> untraced{once()};
  const auto compare = [&](Tracer& tracer) {
    // If the benchmark hangs, the last of these lines tells under which tracer.
    std::fprintf(stderr, "turn %zu of %s\n", tracer.results.size() + 1, tracer.name.c_str());
    const double before = untraced.back();
    take_turn(guest, tracer, once);
    untraced.push_back(once());
    const double around = (before + untraced.back()) / 2;
    const double result = tracer.results.back();
    tracer.costs.push_back(work == "idle" ? result - around : 100 * (1 - result / around));
  };

  std::vector<Tracer> tracers{
      {"default", "hvtrace", built("bin/hvtrace"), "hvtrace-agent"},
      {"precise", "precise_cost", built("bin/hvtrace"), "hvtrace-agent", {"--sync", "precise"}},
      {"tracepoints", "tracepoints_cost"}};
  if (!released("bin/hvtrace").empty())
    tracers.push_back({"release", "peer", released("bin/hvtrace"), "released-agent"});
  for (int pass = 0; pass < (inside_rig() ? 7 : 13); ++pass) std::ranges::for_each(tracers, compare);

  const std::string unit = work == "idle" ? "_percent_of_a_core" : "_a_second";
  print_figure("untraced" + unit, median_of(untraced));
  for (const Tracer& tracer : tracers) {
    print_figure(tracer.name + unit, median_of(tracer.results));
    print_figure(tracer.cost_name, median_of(tracer.costs));
    if (!tracer.recorder.empty()) print_figure(tracer.name + "_bound_us", median_of(tracer.bounds_us));
  }
  print_figure("default_least_cost", std::ranges::min(tracers.front().costs));
  print_figure("default_most_cost", std::ranges::max(tracers.front().costs));
}

}  // namespace
}  // namespace hvtrace::test

int main(int argc, char** argv) {
  if (argc != 3) return std::puts("usage: guest-cost idle|disk|pgbench FOLDER") > 0 ? 2 : 1;
  try {
    hvtrace::test::measure_cost(argv[1], argv[2]);
  } catch (const std::exception& error) {
    return std::puts(error.what()) > 0 ? 1 : 2;
  }
}
