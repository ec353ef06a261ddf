#include "cli/filter_options.hpp"

#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "sources/kernel/probe_spec.hpp"
#include "sources/kernel/slice_request.hpp"

namespace hvtrace::cli {
namespace {

// The most that Linux can be built for.
constexpr uint32_t kMaxCpus = 8192;

wire::MachineProcess parse_process(const std::string& text) {
  const size_t slash = text.rfind('/');
  const auto pid = parse_integer<int32_t>(std::string_view(text).substr(slash + 1));
  if (!pid || *pid <= 0 || slash == 0) {
    throw UsageError("'" + text + "' is not a process id; give one such as 1234, or web1/1234 for a guest's");
  }
  return {slash == std::string::npos ? "host" : text.substr(0, slash), Pid{*pid}};
}

std::vector<uint32_t> parse_cpus(const std::string& text) {
  const auto wrong = [&] {
    return UsageError("'" + text + "' is not a list of CPUs; give one such as 0-3,8");
  };
  std::set<uint32_t> cpus;
  for (const std::string_view range : split(text, ", \t\r\n")) {
    const size_t dash = range.find('-');
    const auto first = parse_integer<uint32_t>(range.substr(0, dash));
    const auto last = parse_integer<uint32_t>(range.substr(dash + 1));
    if (!first || !last || *first > *last || *last >= kMaxCpus) throw wrong();
    for (uint32_t cpu = *first; cpu <= *last; ++cpu) cpus.insert(cpu);
  }
  if (cpus.empty()) throw wrong();
  return {cpus.begin(), cpus.end()};
}

}  // namespace

Command& add_pid_option(Command& command, std::vector<wire::MachineProcess>& processes) {
  return command
      .option(
          "--pid", "[MACHINE/]PID", [&processes](auto& text) { processes.push_back(parse_process(text)); },
          "Of that machine, only this process and the scheduler")
      .repeatable();
}

Command& add_filter_options(Command& command, wire::Start& request) {
  const auto add_probe = [&request](const std::string& text) {
    parse_probe(request.probes.emplace_back(trimmed(text)));
  };
  const auto add_slice = [&request](const std::string& text) {
    check_slice(request.slices.emplace_back(trimmed(text)));
  };
  return add_pid_option(command, request.processes)
      .option(
          "--cpus", "LIST", [&request](auto& text) { request.cpus = parse_cpus(text); },
          "Of the host's kernel, only these CPUs, as in 0-3,8")
      .option("--slice", "SPEC", add_slice,
              "[machine/]NAME=FORM, then fields: makes slice:NAME. FORM is usdt:FILE:START..END, "
              "uprobe:FILE:FUNCTION, kprobe:FUNCTION, syscall:GLOB or event:PATTERN..PATTERN")
      .repeatable()
      .option(
          "--probe", "SPEC", add_probe,
          "[machine/][NAME=]k[ret]probe:SYMBOL, u[ret]probe:FILE:SYMBOL or usdt:FILE:NAME, then arguments")
      .repeatable()
      .option("--stack", "PATTERN", request.stacks, "Add the kernel's stack to these tracepoints")
      .flag("--trace-self", request.trace_self, "Keep hvtrace's own system calls");
}

}  // namespace hvtrace::cli
