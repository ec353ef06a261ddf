#include "cli/recording_options.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/filter_options.hpp"
#include "cli/vm_options.hpp"
#include "ring/arena.hpp"
#include "sources/profile/profile_config.hpp"

namespace hvtrace::cli {
namespace {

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

uint32_t parse_profile_rate(const std::string& text) {
  const uint32_t hertz = parse_integer<uint32_t>(text).value_or(0);
  if (hertz < 1 || hertz > kMaxProfileHz)
    throw UsageError("'" + text + "' is not a rate; give 1 to 1000 samples a second");
  return hertz;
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

}  // namespace

Command& add_gpu_option(Command& command, bool& gpu) {
  return command.flag("--gpu", gpu,
                      "Kernels' GPU jobs, and all of a command's GPU APIs; never yet run on a real GPU");
}

void RecordingOptions::add_to(Command& command) {
  command
      .option(
          "-d,--duration", "DURATION", [&](auto& text) { config_.duration = parse_at_least(text, 1ms); },
          "Stop after this long")
      .group("Sources");
  add_vm_options(command, config_.session.vms, config_.session.libvirt_uri)
      .flag("--install-agent", config_.session.install_agent,
            "Bring the agent in through qemu-guest-agent; taints the domain")
      .option(
          "--device", "SPEC",
          [&](auto& text) { config_.session.sources.devices.push_back(parse_device(text)); },
          "NAME=PATTERN,ts=FIELD,rate=19.2MHz[,bits=32]: tracepoints that carry a device's ticks")
      .repeatable()
      .flag("--no-kernel", no_kernel_, "Leave out all kernels' events");
  add_gpu_option(command, gpu_)
      .option("--dsp", "PATH[@OFFSET]", config_.dsp.rings,
              "A DSP's trace ring: a file, UIO device or PCI resource")
      .option("--dsp-log", "PATH[,KEY=VALUE]", config_.dsp.logs,
              "A DSP's text log; the keys are name, rate, bits, unit, wrap, baud, via and pattern");
  command.group("Events")
      .option("-e,--event", "PATTERN", config_.session.sources.patterns,
              "A glob over [machine/]category:name; ! excludes [default]")
      .option(
          "--buffer", "SIZE", [&](auto& text) { config_.session.sources.buffer_bytes = parse_buffer(text); },
          "For each CPU and each thread [4MiB]");
  add_filter_options(command, config_.session.sources);
  command
      .option(
          "--profile", "[HZ]",
          [&](auto& text) { config_.session.sources.profile_hz = parse_profile_rate(text); },
          "Sample the stacks of running threads, this often a second on each CPU")
      .value_is_optional(std::to_string(kUsualProfileHz));
  storage_.add_to(command);
  command.group("Time")
      .choice("--clock", "continuous|absolute", clock_, "Whether the host's sleep counts [continuous]")
      .option(
          "--max-delay", "DURATION",
          [&](auto& text) { config_.session.max_delay = parse_at_least(text, 300ms); },
          "How long one source may hold up the others [2s]")
      .choice("--late", "keep|drop", late_, "Records that come after that [keep]");
}

RecordingConfig RecordingOptions::config(StorageMode usual) const {
  RecordingConfig config = config_;
  config.outputs = outputs;
  config.storage = storage_.config(usual, !outputs.empty());
  config.session.sources.kernel = !no_kernel_;
  config.storage.gpu_jobs = gpu_;
  // Triggers also see what --where leaves out, and jobs are made of it.
  if (config.storage.stop_on.empty() && config.storage.snapshot_on.empty() && !gpu_)
    config.session.sources.where = config.storage.where;
  config.session.absolute_clock = clock_ == "absolute";
  config.session.drop_late = late_ == "drop";
  return config;
}

}  // namespace hvtrace::cli
