// dump and export: the same selection of a trace, to standard output or to files.
#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "export/filter_sink.hpp"
#include "export/outputs.hpp"
#include "export/text_sink.hpp"
#include "file/trace_file.hpp"

namespace hvtrace::cli {
namespace {

struct Arguments {
  std::string input;
  std::vector<std::string> outputs;
  std::string format = "text";
  std::vector<std::string> patterns;
  std::optional<Nanos> from;
  std::optional<Nanos> to;
};

Command& add_selection(Command& command, Arguments& arguments) {
  return command.argument("FILE", arguments.input, "A .hvt file")
      .required()
      .option("-e,--event", "PATTERN", arguments.patterns, "A glob over [machine/]category:name; ! excludes")
      .option(
          "--from", "T", [&](auto& text) { arguments.from = parse_duration(text); },
          "From the trace's start, as in 1.5s")
      .option(
          "--to", "T", [&](auto& text) { arguments.to = parse_duration(text); }, "Likewise");
}

// An export is a trace in its own right, so it keeps markers, and what was going on when its window opens.
int replay(TraceFile& trace, const Arguments& arguments, Sink& sink, bool is_export) {
  if (arguments.from && arguments.to && *arguments.from > *arguments.to) {
    throw UsageError("--from is after --to; swap them");
  }
  Window window{.with_context = is_export && arguments.from};
  if (arguments.from) window.from = std::min(kNever, trace.catalog().trace().start + *arguments.from);
  if (arguments.to) window.to = std::min(kNever, trace.catalog().trace().start + *arguments.to);
  FilterSink filter(arguments.patterns, !is_export, sink);
  trace.replay(filter, window);

  for (const std::string& pattern : unmatched_patterns(arguments.patterns, trace.catalog())) {
    warn("no event in the trace matches '" + pattern + "'");
  }
  if (!trace.file().ended()) warn("'" + arguments.input + "' was cut short; all its whole blocks were read");
  if (trace.file().ended() && trace.damaged_blocks() > 0) {
    throw Error("'" + arguments.input + "' has " + format_count(trace.damaged_blocks()) +
                " damaged blocks, and all the others were read; copy it again from where it was recorded");
  }
  if (trace.damaged_blocks() > 0)
    warn(format_count(trace.damaged_blocks()) + " damaged blocks were left out");
  return 0;
}

int dump(const Arguments& arguments) {
  TraceFile trace(arguments.input);
  TextSink sink(OutputFile("-"), arguments.format == "text"  ? TextFormat::kText
                                 : arguments.format == "csv" ? TextFormat::kCsv
                                                             : TextFormat::kJsonLines);
  return replay(trace, arguments, sink, false);
}

int export_to_files(const Arguments& arguments) {
  TraceFile trace(arguments.input);
  for (const std::string& output : arguments.outputs) {
    if (same_file(arguments.input, output))
      throw UsageError("'" + output + "' is the input; give -o another name");
  }
  Outputs outputs(arguments.outputs);
  return replay(trace, arguments, outputs.sink(), true);
}

}  // namespace

void add_file_commands(Command program) {
  const auto arguments = std::make_shared<Arguments>();
  Command printing = program.subcommand("dump", "Print a trace's records in order of time");
  add_selection(printing, *arguments)
      .example("hvtrace dump demo.hvt -e 'demo:*' --format jsonl")
      .choice("--format", "text|jsonl|csv", arguments->format, "[text]")
      .run([arguments] { return dump(*arguments); });
  Command exporting = program.subcommand("export", "Write a trace, or a part of it, in another format");
  add_selection(exporting, *arguments)
      .example("hvtrace export demo.hvt -o demo.pftrace --from 1s --to 1.5s")
      .option("-o,--output", "OUT", arguments->outputs,
              "The extension is the format: .pftrace .hvt .jsonl .csv .txt")
      .required()
      .run([arguments] { return export_to_files(*arguments); });
}

}  // namespace hvtrace::cli
