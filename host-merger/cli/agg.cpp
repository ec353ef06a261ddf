#include "base/error.hpp"
#include "base/output_file.hpp"
#include "base/text.hpp"
#include "cli/agg_output.hpp"
#include "cli/recording.hpp"
#include "cli/recording_options.hpp"
#include "cli/trace_part.hpp"
#include "cli/vm_options.hpp"
#include "engine/heap.hpp"
#include "export/filter_sink.hpp"

namespace hvtrace::cli {
namespace {

struct AggArguments {
  std::string first;
  std::string second;
  std::vector<analysis::Grouping> by;
  TracePart part;
  bool json = false;
  bool live = false;
  bool no_kernel = false;
  RecordCommand record_command;
};

// A misspelt field would otherwise give an empty answer.
std::vector<std::string> unknown_arguments(const analysis::Aggregation& aggregation, const Catalog& catalog) {
  std::vector<std::string> all;
  const auto check = [&](const query::Expression& expression) {
    for (std::string& sentence : expression.unknown_arguments(catalog)) all.push_back(std::move(sentence));
  };
  for (const analysis::Measure& measure : aggregation.measures) {
    if (measure.value) check(*measure.value);
  }
  for (const analysis::Grouping& grouping : aggregation.by) check(grouping.value);
  return all;
}

void show(const analysis::Aggregator& aggregator, bool json) {
  if (const auto& where = aggregator.aggregation().where) {
    for (const std::string& sentence : where->unknown_arguments(aggregator.catalog())) warn(sentence);
  }
  if (aggregator.turned_away() > 0) warn(turned_away_note(aggregator.turned_away()));
  if (aggregator.groups().empty()) warn("no record that was chosen has such a value");
  OutputFile("-").write(json ? aggregates_as_json(aggregator) : aggregates_as_text(aggregator));
}

int aggregate_live(AggArguments& arguments, analysis::Aggregator& aggregator) {
  if (arguments.part.from || arguments.part.to) {
    throw UsageError("--from and --to are for files; give -d to end a live aggregation");
  }
  // Markers pass every filter at the source.
  FilterSink filter(arguments.part.patterns, true, aggregator);
  RecordCommand& record_command = arguments.record_command;
  record_command.extra_sink = &filter;
  record_command.recording.session.sources.patterns = arguments.part.patterns;
  record_command.recording.session.sources.slices = arguments.part.slices;
  record_command.recording.session.sources.kernel = !arguments.no_kernel;
  EventLoop loop;
  Interruption interruption(loop);
  const int status = record(loop, interruption, record_command);
  for (const std::string& sentence : unknown_arguments(aggregator.aggregation(), aggregator.catalog()))
    warn(sentence);
  show(aggregator, arguments.json);
  return status;
}

int aggregate_file(const AggArguments& arguments, analysis::Aggregator& aggregator) {
  const RecordCommand& record_command = arguments.record_command;
  if (!record_command.recording.session.vms.empty() || !record_command.foreground.command.empty() ||
      record_command.recording.duration != kNever || !record_command.layers.named_option().empty() ||
      record_command.recording.storage.gpu_jobs || arguments.no_kernel) {
    throw UsageError(
        "-d, --vm, --no-kernel, the GPU options and a command are for recording; give --live in place of the "
        "file");
  }
  keep_freed_tables();
  TraceFile trace(arguments.first);
  if (const auto unknown = unknown_arguments(aggregator.aggregation(), catalog_of(trace, arguments.part));
      !unknown.empty()) {
    throw UsageError(unknown.front());
  }
  play(trace, arguments.part, Purpose::kAnalysis, aggregator);
  show(aggregator, arguments.json);
  check_whole(trace);
  return 0;
}

int aggregate(AggArguments& arguments) {
  if (arguments.first.empty() || arguments.live != arguments.second.empty()) {
    throw UsageError(
        "give a file or --live, then what to compute, as in `hvtrace agg trace.hvt 'hist(dur)'`");
  }
  // The aggregator applies the condition itself, to whole slices.
  analysis::Aggregator aggregator(
      {analysis::parse_measures(arguments.live ? arguments.first : arguments.second), std::move(arguments.by),
       std::exchange(arguments.part.where, {})});
  return arguments.live ? aggregate_live(arguments, aggregator) : aggregate_file(arguments, aggregator);
}

}  // namespace

void add_agg(Command program) {
  const auto arguments = std::make_shared<AggArguments>();
  RecordCommand& record_command = arguments->record_command;
  const auto add_groupings = [&by = arguments->by](const std::string& text) {
    for (analysis::Grouping& grouping : analysis::parse_groupings(text)) by.push_back(std::move(grouping));
  };
  Command command = program.subcommand("agg", "Count, sum and draw histograms over a trace, or live");
  command.example("hvtrace agg demo.hvt 'hist(dur)' -e 'demo:request' --by machine")
      .example("hvtrace agg demo.hvt 'count(), avg(dur), p99(dur)' --by machine,name")
      .example("sudo hvtrace agg --live 'count()' -e kvm:kvm_exit --by exit_reason -d 5s")
      .argument("FILE", arguments->first, "A .hvt file; left out with --live")
      .argument("EXPR", arguments->second,
                "count(), or sum, min, max, avg, stddev, p99, hist, lhist or llhist of a value")
      .option("--by", "FIELD,...", add_groupings, "Group by these, as in machine,args.id")
      .repeatable()
      .flag("--json", arguments->json, "Print JSON");
  add_part_options(command, arguments->part)
      .group("Live")
      .flag("--live", arguments->live,
            "Aggregate until Ctrl-C, for a time, or while the command after -- runs")
      .option(
          "-d,--duration", "DURATION",
          [&](auto& text) { record_command.recording.duration = parse_duration(text); },
          "Stop after this long");
  add_vm_options(command, record_command.recording.session.vms, record_command.recording.session.libvirt_uri)
      .flag("--no-kernel", arguments->no_kernel, "Leave out all kernels' events")
      .trailing(record_command.foreground.command);
  record_command.layers.add_options(command);
  add_gpu_option(command, record_command.recording.storage.gpu_jobs).run([arguments] {
    return aggregate(*arguments);
  });
}

}  // namespace hvtrace::cli
