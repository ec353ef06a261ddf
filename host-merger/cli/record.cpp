#include "base/error.hpp"
#include "cli/commands.hpp"
#include "cli/record_options.hpp"

namespace hvtrace::cli {

void RecordArguments::add_to(Command& command) {
  run.layers.add_options(command);
  command.flag("--standalone", run.foreground.standalone, "Do not use the service, even if it runs")
      .trailing(run.foreground.command);
  options.add_to(command);
  command.choice("--sync", "auto|precise|measured", sync,
                 "precise samples guests' clocks densely; measured does not use KVM's exact clock [auto]");
}

void RecordArguments::settle() {
  if (const std::string option = run.layers.named_option(); !option.empty() && run.foreground.command.empty())
    throw UsageError(option + " needs a program to run, as in `hvtrace record " + option + " -- ./program`");
  run.recording = options.config(StorageMode::kStream);
  run.recording.session.precise_sync = sync == "precise";
  run.foreground.exact_sync = sync != "measured";
}

int RecordArguments::record() const {
  EventLoop loop;
  Interruption interruption(loop);
  return cli::record(loop, interruption, run);
}

void add_record(Command program) {
  const auto arguments = std::make_shared<RecordArguments>();
  Command command =
      program.subcommand("record", "Record until Ctrl-C, for a time, or while the command after -- runs");
  command.example("sudo hvtrace record -d 10s -o host.pftrace")
      .example("sudo hvtrace record --vm web1 --vm db1 -d 10s -e default -e 'db1/block:*'")
      .example("hvtrace record --opencl -- clpeak --kernel-latency")
      .example("sudo hvtrace record --gpu -- vkcube --c 100")
      .example("sudo hvtrace record --vm web1 --snapshot-on 'dur > 50ms' --after 1s")
      .option("-o,--output", "FILE", arguments->options.outputs,
              "Where to write; the extension is the format [trace.hvt]")
      .flag("--live", arguments->run.live, "Print the merged stream")
      .choice("--format", "text|jsonl", arguments->run.live_format, "For --live [text]");
  arguments->add_to(command);
  command.run([arguments] {
    if (arguments->options.outputs.empty() && !arguments->run.live)
      arguments->options.outputs = {"trace.hvt"};
    arguments->settle();
    return arguments->record();
  });
}

}  // namespace hvtrace::cli
