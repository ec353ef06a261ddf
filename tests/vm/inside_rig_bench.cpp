// hvtrace beside trace-cmd on real KVM. It runs inside a Rig, and prints "figure NAME VALUE" for
// rig_bench.cpp.
#include <cstdio>
#include <thread>

#include "base/machine_clock.hpp"
#include "base/text.hpp"
#include "vm/guests.hpp"
#include "vm/run_time.hpp"

namespace hvtrace::test {
namespace {

void print(const std::string& name, double value) { std::printf("figure %s %f\n", name.c_str(), value); }

void print(const std::string& prefix, const RunTimeCheck& check) {
  print(prefix + "_events", static_cast<double>(check.events));
  print(prefix + "_outside_percent",
        100.0 * static_cast<double>(check.outside) / static_cast<double>(check.events));
}

// Prints its wall time.
Finished run_timed(const std::string& prefix, const Words& command) {
  const Nanos start = absolute_now();
  Finished finished = run_and_capture({.command = command}, 300s);
  if (finished.status != 0) throw std::runtime_error(command[0] + " failed: " + finished.errors);
  print(prefix + "_wall_s", std::chrono::duration<double>(absolute_now() - start).count());
  return finished;
}

void measure_hvtrace(const std::string& prefix, const Words& program, const std::string& sync,
                     const std::string& method) {
  run_timed(prefix, program + Words{"record", "--vm", "g=vsock:7", "--sync", sync, "-d", "3s", "--buffer",
                                    "16MiB", "-e", "host/kvm:kvm_e[nx][ti][rt]*", "-e", "sched:sched_switch",
                                    "-e", "g/sched:sched_waking", "-o", "t.hvt"});
  const Trace trace("t.hvt");
  if (const std::string& used = trace.status("g/kernel").clock_method; !used.starts_with(method))
    throw std::runtime_error(prefix + ": the clock was " + used);
  const RunTimeCheck check = check_run_time(trace, "g");
  print(prefix, check);
  print(prefix + "_beyond_bound", static_cast<double>(check.beyond_bounds));
  print(prefix + "_median_bound_us",
        static_cast<double>(trace.status("g/kernel").median_error.count()) / 1000);
  print(prefix + "_worst_bound_us", static_cast<double>(trace.status("g/kernel").max_error.count()) / 1000);
  if (sync == "measured")
    print(prefix + "_error_us", static_cast<double>(trace.status("g/kernel").measuring_error.count()) / 1000);
}

// It chooses its kvm protocol with the x86-tsc clock, and ptp with any other.
void measure_trace_cmd(const std::string& load, const std::string& protocol) {
  const std::string prefix = load + "_trace_cmd_" + protocol;
  const Words clock{"-C", protocol == "kvm" ? "x86-tsc" : "mono"};
  const Words host{"-b", "16384", "-e", "kvm:kvm_entry", "-e", "kvm:kvm_exit", "-e", "sched:sched_switch"};
  const Words agent{"-A", "@7:823", "--name", "g"};
  const Words events{"-e", "sched:sched_switch", "-e", "sched:sched_waking", "sleep", "3"};
  const Finished recorded =
      run_timed(prefix, Words{"trace-cmd", "record"} + clock + host + agent + clock + events);
  if (recorded.output.find("Negotiated " + protocol + " time sync protocol") == std::string::npos)
    throw std::runtime_error("trace-cmd did not run " + protocol + ": " + recorded.output + recorded.errors);
  const Finished report = run_and_capture(
      {.command = {"trace-cmd", "report", "-t", "-i", "trace.dat", "-i", "trace-g.dat"}}, 300s);
  std::vector<Record> kvm;
  std::vector<Record> guest;
  for (const std::string_view line : split(report.output, "\n")) {
    // The time follows the CPU's number, with no space between them if it is long.
    const auto words = split(line.substr(std::min(line.find(']'), line.size())), "]: ");
    if (words.size() < 2) continue;
    // The x86-tsc clock is printed as a count of cycles, which serves as well here.
    const std::string stamp(words[0]);
    const Record record{.time = parse_duration(stamp + (stamp.find('.') == std::string::npos ? "ns" : "s")),
                        .name = "kvm:" + std::string(words[1])};
    (line.find("trace-g.dat") != std::string_view::npos ? guest : kvm).push_back(record);
  }
  print(prefix, check_run_time(kvm, guest));
}

void measure(const std::string& image) {
  const TempFolder folder;
  if (::chdir(folder.path().c_str()) != 0) throw std::runtime_error("no folder to work in");
  const TestGuest guest(GuestImage(image), {.kernel_arguments = "agent=none",
                                            .extra = {"-device", "vhost-vsock-pci,guest-cid=7"},
                                            .accelerator = Accelerator::kKvm});
  guest.shell("trace-cmd agent >/dev/null 2>&1 &");
  for (const std::string load : {"light", "busy"}) {
    const std::string step = load == "busy" ? ":" : "usleep 5000";
    guest.shell("while true; do " + step + "; done >/dev/null 2>&1 & echo $! >>/tmp/loads");
    if (!released("").empty()) {
      guest.start_agent("released-agent --listen vsock");
      measure_hvtrace(load + "_release_exact", {released("bin/hvtrace")}, "auto", "TSC offset");
    }
    guest.start_agent("hvtrace-agent --listen vsock");
    measure_hvtrace(load + "_exact", {built("bin/hvtrace")}, "auto", "TSC offset");
    measure_hvtrace(load + "_ptp_kvm", without_tsc_offsets() + Words{built("bin/hvtrace")}, "auto",
                    "ptp_kvm");
    measure_hvtrace(load + "_measured", {built("bin/hvtrace")}, "measured", "measured");
    for (const char* protocol : {"ptp", "kvm"}) {
      // trace-cmd finds a vCPU's thread by waking it, so the guest must be halted at first. The load is back
      // before its recording begins.
      std::jthread halted([&] {
        guest.shell("loads=$(cat /tmp/loads); kill -STOP $loads; sleep 8; kill -CONT $loads", 120s);
      });
      std::this_thread::sleep_for(3s);
      measure_trace_cmd(load, protocol);
      halted.join();
      // Its agent turns a host away until the process that served the last one has ended.
      guest.shell("while [ $(pidof trace-cmd | wc -w) -gt 1 ]; do sleep 1; done", 120s);
    }
  }
}

}  // namespace
}  // namespace hvtrace::test

int main(int argc, char** argv) {
  if (argc != 2 || !hvtrace::test::inside_rig())
    return std::puts("this program must only run in a rig") > 0 ? 2 : 1;
  try {
    hvtrace::test::measure(argv[1]);
  } catch (const std::exception& error) {
    return std::puts(error.what()) > 0 ? 1 : 2;
  }
}
