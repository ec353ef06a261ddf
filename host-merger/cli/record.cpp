#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/filter_options.hpp"
#include "cli/recording.hpp"
#include "cli/storage_options.hpp"
#include "cli/vm_options.hpp"

namespace hvtrace::cli {
namespace {

struct Arguments {
  RecordingPlan plan;
  StorageOptions storage;
  bool no_kernel = false;
  std::string clock = "continuous";
  std::string late = "keep";
  std::string sync = "auto";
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

wire::DeviceSpec parse_device(const std::string& text) {
  const auto wrong = [&](const std::string& what) {
    return UsageError("'" + text + "' " + what + "; give NAME=PATTERN,ts=FIELD,rate=19.2MHz[,bits=32]");
  };
  wire::DeviceSpec device;
  bool has_rate = false;
  for (const std::string_view part : split(text, ", ")) {
    const size_t equals = part.find('=');
    if (equals == 0 || equals == std::string_view::npos) throw wrong("has a part that is not KEY=VALUE");
    const std::string key(part.substr(0, equals));
    const std::string value(part.substr(equals + 1));
    if (device.name.empty()) {
      device.name = key;
      device.pattern = value;
    } else if (key == "ts") {
      device.field = value;
    } else if (key == "rate") {
      device.clock.rate = {parse_millihertz(value), 1000};
      has_rate = true;
    } else if (key == "bits") {
      device.clock.bits = parse_integer<uint32_t>(value).value_or(0);
    } else {
      throw wrong("has the unknown key '" + key + "'");
    }
  }
  if (device.pattern.empty() || device.field.empty() || !has_rate) throw wrong("is not complete");
  if (!device.clock.valid()) throw wrong("has bits outside 8 to 64, or a rate above 1000GHz");
  return device;
}

int run(Arguments& arguments) {
  RecordingPlan& plan = arguments.plan;
  if (plan.opencl && plan.command.empty()) {
    throw UsageError("--opencl needs a program to run, as in `hvtrace record --opencl -- clpeak`");
  }
  if (plan.outputs.empty() && !plan.live) plan.outputs = {"trace.hvt"};
  plan.storage = arguments.storage.plan(!plan.outputs.empty());
  plan.session.sources.kernel = !arguments.no_kernel;
  plan.session.merge.absolute_clock = arguments.clock == "absolute";
  plan.session.merge.drop_late = arguments.late == "drop";
  plan.session.exact_sync = arguments.sync == "auto";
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
      .example("sudo hvtrace record --vm web1 --vm db1 -d 10s -e default -e 'db1/block:*'")
      .example("hvtrace record --opencl -- clpeak --kernel-latency")
      .example("sudo hvtrace record --vm web1 --snapshot-on 'dur > 50ms' --after 1s")
      .option("-o,--output", "FILE", plan.outputs, "Where to write; the extension is the format [trace.hvt]")
      .option(
          "-d,--duration", "DURATION", [&](auto& text) { plan.duration = parse_at_least(text, 1ms); },
          "Stop after this long")
      .flag("--live", plan.live, "Print the merged stream")
      .choice("--format", "text|jsonl", plan.live_format, "For --live [text]")
      .trailing(plan.command)
      .group("Sources");
  add_vm_options(command, plan.vms, plan.libvirt_uri)
      .flag("--install-agent", plan.install_agent,
            "Bring the agent in through qemu-guest-agent; taints the domain")
      .option(
          "--device", "SPEC", [&](auto& text) { plan.session.sources.devices.push_back(parse_device(text)); },
          "NAME=PATTERN,ts=FIELD,rate=19.2MHz[,bits=32]: tracepoints that carry a device's ticks")
      .repeatable()
      .flag("--no-kernel", arguments->no_kernel, "Leave out all kernels' events")
      .flag("--opencl", plan.opencl, "Trace the command's OpenCL calls and devices");
  add_dsp_options(command, plan.dsp);
  command.group("Events")
      .option("-e,--event", "PATTERN", plan.session.sources.patterns,
              "A glob over [machine/]category:name; ! excludes [default]")
      .option(
          "--buffer", "SIZE", [&](auto& text) { plan.session.sources.buffer_bytes = parse_buffer(text); },
          "For each CPU and each thread [4MiB]");
  add_filter_options(command, plan.session.sources);
  arguments->storage.add_to(command);
  command.group("Time")
      .choice("--clock", "continuous|absolute", arguments->clock,
              "Whether the host's sleep counts [continuous]")
      .option(
          "--max-delay", "DURATION",
          [&](auto& text) { plan.session.merge.max_delay = parse_at_least(text, 300ms); },
          "How long one source may hold up the others [2s]")
      .choice("--sync", "auto|measured", arguments->sync,
              "Whether to use KVM's TSC offset where it can be read [auto]")
      .choice("--late", "keep|drop", arguments->late, "Records that come after that [keep]")
      .run([arguments] { return run(*arguments); });
}

}  // namespace hvtrace::cli
