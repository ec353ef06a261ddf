#include "base/error.hpp"
#include "cli/commands.hpp"
#include "cli/recording.hpp"
#include "cli/recording_options.hpp"

namespace hvtrace::cli {
namespace {

struct RecordArguments {
  RecordingOptions options;
  RecordCommand command;
  std::string sync = "auto";
};

int run_record(RecordArguments& arguments) {
  RecordCommand& command = arguments.command;
  if (command.opencl && command.foreground.command.empty()) {
    throw UsageError("--opencl needs a program to run, as in `hvtrace record --opencl -- clpeak`");
  }
  if (arguments.options.outputs.empty() && !command.live) arguments.options.outputs = {"trace.hvt"};
  command.recording = arguments.options.config(StorageMode::kStream);
  command.recording.session.precise_sync = arguments.sync == "precise";
  command.foreground.exact_sync = arguments.sync != "measured";

  EventLoop loop;
  Interruption interruption(loop);
  return record(loop, interruption, command);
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
      .flag("--live", arguments->command.live, "Print the merged stream")
      .choice("--format", "text|jsonl", arguments->command.live_format, "For --live [text]")
      .flag("--opencl", arguments->command.opencl, "Trace the command's OpenCL calls and devices")
      .flag("--standalone", arguments->command.foreground.standalone,
            "Do not use the service, even if it runs")
      .trailing(arguments->command.foreground.command);
  arguments->options.add_to(command);
  command
      .choice("--sync", "auto|precise|measured", arguments->sync,
              "precise samples guests' clocks densely; measured does not use KVM's exact clock [auto]")
      .run([arguments] { return run_record(*arguments); });
}

}  // namespace hvtrace::cli
