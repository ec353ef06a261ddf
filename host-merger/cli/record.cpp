#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/recording.hpp"

namespace hvtrace::cli {
namespace {

struct Arguments {
  RecordingPlan plan;
  bool no_kernel = false;
  std::string clock = "continuous";
  std::string late = "keep";
};

Nanos parse_at_least(const std::string& text, Nanos least) {
  const Nanos duration = parse_duration(text);
  if (duration < least)
    throw UsageError("'" + text + "' is too short; give at least " + format_duration(least));
  return duration;
}

uint64_t parse_buffer(const std::string& text) {
  const uint64_t bytes = parse_size(text);
  if (bytes < kMinRingBytes || bytes > kMaxRingBytes)
    throw UsageError("'" + text + "' is out of range; give 4KiB to 1GiB");
  return bytes;
}

int run(Arguments& arguments) {
  RecordingPlan& plan = arguments.plan;
  if (plan.opencl && plan.command.empty()) {
    throw UsageError("--opencl needs a program to run, as in `hvtrace record --opencl -- clpeak`");
  }
  if (plan.outputs.empty() && !plan.live) plan.outputs = {"trace.hvt"};
  plan.session.sources.kernel = !arguments.no_kernel;
  plan.session.merge.absolute_clock = arguments.clock == "absolute";
  plan.session.merge.drop_late = arguments.late == "drop";
  EventLoop loop;
  Interruption interruption(loop);
  return record(loop, interruption, plan);
}

}  // namespace

void add_record(Command program) {
  const auto arguments = std::make_shared<Arguments>();
  RecordingPlan& plan = arguments->plan;
  Command command =
      program.subcommand("record", "Record until Ctrl-C, for a time, or while the command after -- runs");
  command.example("sudo hvtrace record -d 10s -o host.pftrace")
      .example("hvtrace record --vm web1=unix:/run/web1.sock -e default -e 'web1/block:*'")
      .example("hvtrace record --opencl -- clpeak --kernel-latency")
      .option("-o,--output", "FILE", plan.outputs, "Where to write; the extension is the format [trace.hvt]")
      .option(
          "-d,--duration", "DURATION", [&](auto& text) { plan.duration = parse_at_least(text, 1ms); },
          "Stop after this long")
      .flag("--live", plan.live, "Print the merged stream")
      .choice("--format", "text|jsonl", plan.live_format, "For --live [text]")
      .trailing(plan.command)
      .group("Sources")
      .option("--vm", "VM", plan.vms, "A guest: [NAME=]unix:PATH")
      .flag("--no-kernel", arguments->no_kernel, "Leave out all kernels' events")
      .flag("--opencl", plan.opencl, "Trace the command's OpenCL calls and devices");
  add_dsp_options(command, plan.dsp);
  command.group("Events")
      .option("-e,--event", "PATTERN", plan.session.sources.patterns,
              "A glob over [machine/]category:name; ! excludes [default]")
      .option(
          "--buffer", "SIZE", [&](auto& text) { plan.session.sources.buffer_bytes = parse_buffer(text); },
          "For each CPU and each thread [4MiB]")
      .group("Time")
      .choice("--clock", "continuous|absolute", arguments->clock,
              "Whether the host's sleep counts [continuous]")
      .option(
          "--max-delay", "DURATION",
          [&](auto& text) { plan.session.merge.max_delay = parse_at_least(text, 300ms); },
          "How long one source may hold up the others [2s]")
      .choice("--late", "keep|drop", arguments->late, "Records that come after that [keep]")
      .run([arguments] { return run(*arguments); });
}

}  // namespace hvtrace::cli
