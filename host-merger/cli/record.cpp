#include "base/error.hpp"
#include "cli/commands.hpp"
#include "cli/recording_options.hpp"

namespace hvtrace::cli {
namespace {

struct RecordArguments {
  RecordingOptions options;
  std::vector<std::string> command;
  bool opencl = false;
  bool live = false;
  bool standalone = false;
  std::string format = "text";
  std::string sync = "auto";
};

int run_record(RecordArguments& arguments) {
  if (arguments.opencl && arguments.command.empty()) {
    throw UsageError("--opencl needs a program to run, as in `hvtrace record --opencl -- clpeak`");
  }
  if (arguments.options.outputs.empty() && !arguments.live) arguments.options.outputs = {"trace.hvt"};
  RecordingConfig plan = arguments.options.plan(StorageMode::kStream);
  plan.command = arguments.command;
  plan.opencl = arguments.opencl;
  plan.live = arguments.live;
  plan.live_format = arguments.format;
  plan.standalone = arguments.standalone;
  plan.exact_sync = arguments.sync == "auto";
  EventLoop loop;
  Interruption interruption(loop);
  return record(loop, interruption, plan);
}

}  // namespace

void add_record(Command program) {
  const auto arguments = std::make_shared<RecordArguments>();
  Command command =
      program.subcommand("record", "Record until Ctrl-C, for a time, or while the command after -- runs");
  command.example("sudo hvtrace record -d 10s -o host.pftrace")
      .example("sudo hvtrace record --vm web1 --vm db1 -d 10s -e default -e 'db1/block:*'")
      .example("hvtrace record --opencl -- clpeak --kernel-latency")
      .example("sudo hvtrace record --vm web1 --snapshot-on 'dur > 50ms' --after 1s")
      .option("-o,--output", "FILE", arguments->options.outputs,
              "Where to write; the extension is the format [trace.hvt]")
      .flag("--live", arguments->live, "Print the merged stream")
      .choice("--format", "text|jsonl", arguments->format, "For --live [text]")
      .flag("--opencl", arguments->opencl, "Trace the command's OpenCL calls and devices")
      .flag("--standalone", arguments->standalone, "Do not use the service, even if it runs")
      .trailing(arguments->command);
  arguments->options.add_to(command);
  command
      .choice("--sync", "auto|measured", arguments->sync,
              "Whether to use KVM's TSC offset where it can be read [auto]")
      .run([arguments] { return run_record(*arguments); });
}

}  // namespace hvtrace::cli
