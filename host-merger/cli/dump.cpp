// dump and export: the same part of a trace, to standard output or to files.
#include "cli/commands.hpp"
#include "cli/trace_part.hpp"
#include "engine/heap.hpp"
#include "export/outputs.hpp"
#include "export/text_sink.hpp"

namespace hvtrace::cli {
namespace {

struct DumpArguments {
  std::string input;
  std::vector<std::string> outputs;
  std::string format = "text";
  TracePart part;
};

Command& add_input(Command& command, DumpArguments& arguments) {
  return add_part_options(command.argument("FILE", arguments.input, "A .hvt file").required(),
                          arguments.part);
}

int dump(const DumpArguments& arguments) {
  keep_freed_tables();
  TraceFile trace(arguments.input);
  TextSink sink(OutputFile("-"), arguments.format == "text"  ? TextFormat::kText
                                 : arguments.format == "csv" ? TextFormat::kCsv
                                                             : TextFormat::kJsonLines);
  play(trace, arguments.part, Purpose::kPrinting, sink);
  check_whole(trace);
  return 0;
}

int export_to_files(const DumpArguments& arguments) {
  keep_freed_tables();
  TraceFile trace(arguments.input);
  protect_input(arguments.input, arguments.outputs);
  if (arguments.part.by_time_alone() && arguments.outputs.size() == 1 &&
      arguments.outputs[0].ends_with(".hvt")) {
    cut(trace, arguments.part, arguments.outputs[0]);
  } else {
    Outputs outputs(arguments.outputs);
    play(trace, arguments.part, Purpose::kExport, outputs.sink());
  }
  check_whole(trace);
  return 0;
}

}  // namespace

void add_file_commands(Command program) {
  const auto arguments = std::make_shared<DumpArguments>();
  Command printing = program.subcommand("dump", "Print a trace's records in order of time");
  add_input(printing, *arguments)
      .example("hvtrace dump demo.hvt -e 'demo:*' --format jsonl")
      .example("hvtrace dump demo.hvt --where 'name == \"demo:request\" && dur > 5ms'")
      .choice("--format", "text|jsonl|csv", arguments->format, "[text]")
      .run([arguments] { return dump(*arguments); });
  Command exporting = program.subcommand("export", "Write a trace, or a part of it, in another format");
  add_input(exporting, *arguments)
      .example("hvtrace export demo.hvt -o demo.pftrace --from 1s --to 1.5s")
      .option("-o,--output", "OUT", arguments->outputs,
              "The extension is the format: .pftrace .json .fxt .ctf .hvt .jsonl .csv .txt")
      .required()
      .run([arguments] { return export_to_files(*arguments); });
  for (const auto add : {add_merge, add_agg, add_report}) add(program);
}

}  // namespace hvtrace::cli
