// dump and export: the same part of a trace, to standard output or to files.
#include "analysis/tables/tables.hpp"
#include "base/error.hpp"
#include "cli/commands.hpp"
#include "cli/explained.hpp"
#include "cli/trace_part.hpp"
#include "engine/heap.hpp"
#include "export/outputs.hpp"
#include "export/text_sink.hpp"
#include "model/event_roles.hpp"

namespace hvtrace::cli {
namespace {

struct DumpArguments {
  std::string input;
  std::vector<std::string> outputs;
  std::string tables;
  std::string host;
  std::string format = "text";
  bool wall_clock = false;
  bool no_why = false;
  bool no_compress = false;
  TracePart part;
};

Command& add_input(Command& command, DumpArguments& arguments) {
  return add_part_options(command.argument("FILE", arguments.input, "A .hvt file").required(),
                          arguments.part);
}

int dump(const DumpArguments& arguments) {
  keep_freed_tables();
  TraceFile trace(arguments.input);
  if (arguments.wall_clock && arguments.format != "text")
    throw UsageError("--wall-clock is for text, and the other formats keep the trace's times; leave one out");
  if (arguments.wall_clock && trace.catalog().trace().wall_clock_at_start <= 0ns)
    throw Error("'" + arguments.input + "' does not say when it was recorded; leave out --wall-clock");
  TextSink sink(OutputFile("-"),
                arguments.format == "text"  ? TextFormat::kText
                : arguments.format == "csv" ? TextFormat::kCsv
                                            : TextFormat::kJsonLines,
                arguments.wall_clock ? TextTimes::kOfWallClock : TextTimes::kOfTrace);
  play(trace, arguments.part, Purpose::kPrinting, sink);
  check_whole(trace);
  return 0;
}

// An export that leaves records out must not tell of them, so it has none.
std::vector<ExplainedSlice> explain_for_export(TraceFile& trace, const DumpArguments& arguments) {
  const TracePart& part = arguments.part;
  const auto is_perfetto = [](const std::string& path) { return path.ends_with(".pftrace"); };
  if (arguments.no_why || !part.patterns.empty() || part.where ||
      std::ranges::none_of(arguments.outputs, is_perfetto))
    return {};
  const Catalog catalog = catalog_of(trace, part);
  const auto is_slice = [](const Schema& schema) {
    return schema.kind == EventKind::kBegin || schema.kind == EventKind::kSpan;
  };
  const auto is_switch = [](const Schema& schema) { return EventRole(schema).switches.has_value(); };
  if (std::ranges::none_of(catalog.schemas(), is_slice) || std::ranges::none_of(catalog.schemas(), is_switch))
    return {};
  check_order(part);
  try {
    return explained_in(why::explain(sliced_trace(trace, part),
                                     {.window = trace.window(part.from, part.to), .gaps_of_device = 0}));
  } catch (const Error& error) {
    warn(std::string("the export will not show why slices were slow: ") + error.what());
    return {};
  }
}

void check_export(const DumpArguments& arguments) {
  const bool has_tables = !arguments.tables.empty();
  if (arguments.outputs.empty() && !has_tables)
    throw UsageError("say where to write; give -o OUT or --tables DIR");
  if (has_tables && (!arguments.part.patterns.empty() || arguments.part.where))
    throw UsageError("the tables are made of all events; leave out -e and --where, and filter in SQL");
  const auto is_parquet = [](const std::string& path) { return path.ends_with(".parquet"); };
  if (!arguments.host.empty() && !has_tables && std::ranges::none_of(arguments.outputs, is_parquet))
    throw UsageError("--host is for Parquet; add -o OUT.parquet or --tables DIR");
}

void export_tables(TraceFile& trace, const DumpArguments& arguments) {
  const TracePart& part = arguments.part;
  trace.verify();
  const size_t files = analysis::write_tables(
      trace_with_slices(trace, part),
      {arguments.tables, arguments.host, trace.window(part.from, part.to), trace.complete()});
  inform("wrote " + std::to_string(files) + " files in " + arguments.tables);
}

int export_to_files(const DumpArguments& arguments) {
  check_export(arguments);
  keep_freed_tables();
  TraceFile trace(arguments.input);
  protect_input(arguments.input, arguments.outputs);
  if (!arguments.tables.empty()) export_tables(trace, arguments);
  if (arguments.part.by_time_alone() && arguments.outputs.size() == 1 &&
      arguments.outputs[0].ends_with(".hvt")) {
    cut(trace, arguments.part, arguments.outputs[0]);
  } else if (!arguments.outputs.empty()) {
    Outputs outputs(arguments.outputs, OldOutput::kOverwrite,
                    {{explain_for_export(trace, arguments), !arguments.no_compress}, arguments.host});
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
      .flag("--wall-clock", arguments->wall_clock, "Print dates, in UTC, in place of the trace's times")
      .run([arguments] { return dump(*arguments); });
  Command exporting = program.subcommand("export", "Write a trace, or a part of it, in another format");
  add_input(exporting, *arguments)
      .example("hvtrace export demo.hvt -o demo.pftrace --from 1s --to 1.5s")
      .example("hvtrace export demo.hvt -o demo.parquet --tables tables")
      .option("-o,--output", "OUT", arguments->outputs,
              "The extension is the format: .pftrace .json .fxt .ctf .hvt .parquet .jsonl .csv .txt .folded")
      .option("--tables", "DIR", arguments->tables,
              "Add Parquet tables of slices, vCPU states, requests and causes to this folder")
      .option("--host", "NAME", arguments->host, "For Parquet: the host's name [the one in the trace]")
      .flag("--no-why", arguments->no_why,
            "For Perfetto: do not explain the slowest slices, which takes one more reading")
      .flag("--no-compress", arguments->no_compress, "For Perfetto: write a larger file, sooner")
      .run([arguments] { return export_to_files(*arguments); });
  for (const auto add : {add_merge, add_agg, add_report}) add(program);
}

}  // namespace hvtrace::cli
