#include "analysis/periods.hpp"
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
  std::optional<Nanos> every;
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

void warn_of_doubts(const analysis::Aggregator& aggregator) {
  if (const auto& where = aggregator.aggregation().where) {
    for (const std::string& sentence : where->unknown_arguments(aggregator.catalog())) warn(sentence);
  }
  if (aggregator.turned_away() > 0) warn(turned_away_note(aggregator.turned_away()));
}

// Takes the stream, and prints the aggregates: of each period as it ends, or of the whole at the end.
class AggPrinter {
 public:
  AggPrinter(const AggArguments& arguments, analysis::Aggregator& aggregator)
      : json_(arguments.json), aggregator_(aggregator) {
    if (!arguments.every) return;
    periods_.emplace(
        aggregator, *arguments.every, arguments.part.from.value_or(0ns), [this](Nanos from, Nanos to) {
          try {
            if (!reader_gone_)
              OutputFile("-").write((json_ ? period_as_json : period_as_text)(aggregator_, from, to));
          } catch (const OutputFile::ReaderGone&) {
            reader_gone_ = true;
          }
        });
  }

  Sink& sink() { return periods_ ? static_cast<Sink&>(*periods_) : aggregator_; }
  // For any thread.
  bool reader_gone() const { return reader_gone_; }

  void show_whole() const {
    warn_of_doubts(aggregator_);
    if (periods_) return;
    if (aggregator_.groups().empty()) warn("no record that was chosen has such a value");
    OutputFile("-").write(json_ ? aggregates_as_json(aggregator_) : aggregates_as_text(aggregator_));
  }

 private:
  bool json_;
  analysis::Aggregator& aggregator_;
  std::optional<analysis::Periods> periods_;
  std::atomic<bool> reader_gone_ = false;
};

// No source has the waits themselves, so it is asked for the events that they are made of.
std::vector<std::string> patterns_to_record(const TracePart& part) {
  std::vector<std::string> patterns = part.patterns;
  if (!part.waits.any() || patterns.empty()) return patterns;
  std::erase_if(patterns,
                [](const std::string& text) { return query::WaitKinds().add_named(Pattern(text).event); });
  for (std::string& needed : part.waits.patterns()) patterns.push_back(std::move(needed));
  return patterns;
}

int aggregate_live(AggArguments& arguments, analysis::Aggregator& aggregator) {
  if (arguments.part.from || arguments.part.to) {
    throw UsageError("--from and --to are for files; give -d to end a live aggregation");
  }
  AggPrinter printer(arguments, aggregator);
  // Markers pass every filter at the source.
  FilterSink filter(arguments.part.patterns, true, printer.sink());
  std::optional<query::WaitSink> waits;
  if (arguments.part.waits.any()) waits.emplace(arguments.part.waits, filter);
  RecordCommand& record_command = arguments.record_command;
  record_command.extra_sink = waits ? static_cast<Sink*>(&*waits) : &filter;
  record_command.extra_reader_gone = [&] { return printer.reader_gone(); };
  record_command.prints_meanwhile = arguments.every.has_value();
  record_command.recording.session.sources.patterns = patterns_to_record(arguments.part);
  record_command.implied_patterns = arguments.part.waits.patterns();
  record_command.recording.session.sources.slices = arguments.part.slices;
  record_command.recording.session.sources.kernel = !arguments.no_kernel;
  EventLoop loop;
  Interruption interruption(loop);
  const int status = record(loop, interruption, record_command);
  for (const std::string& sentence : unknown_arguments(aggregator.aggregation(), aggregator.catalog()))
    warn(sentence);
  printer.show_whole();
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
  AggPrinter printer(arguments, aggregator);
  play(trace, arguments.part, Purpose::kAnalysis, printer.sink());
  printer.show_whole();
  check_whole(trace);
  return 0;
}

int aggregate(AggArguments& arguments) {
  if (arguments.first.empty() || arguments.live != arguments.second.empty()) {
    throw UsageError(
        "give a file or --live, then what to compute, as in `hvtrace agg trace.hvt 'hist(dur)'`");
  }
  TracePart& part = arguments.part;
  if (part.where) part.waits.add(*part.where);
  for (const std::string& text : part.patterns) {
    if (const Pattern pattern(text); !pattern.excludes) part.waits.add_named(pattern.event);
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
  const auto set_period = [&every = arguments->every](const std::string& text) {
    every = parse_duration(text);
    if (*every < 1ms) throw UsageError("'" + text + "' is too short; give at least 1ms");
  };
  Command command = program.subcommand("agg", "Count, sum and draw histograms over a trace, or live");
  command.example("hvtrace agg demo.hvt 'hist(dur)' -e 'demo:request' --by machine")
      .example("hvtrace agg demo.hvt 'count(), avg(dur), p99(dur)' --by machine,name")
      .example("sudo hvtrace agg --live 'count()' -e kvm:kvm_exit --by exit_reason -d 5s")
      .example("sudo hvtrace agg --live 'p99(dur)' --vm '*' -e vcpu:wait --by machine --every 10s")
      .argument("FILE", arguments->first, "A .hvt file; left out with --live")
      .argument("EXPR", arguments->second,
                "count(), or sum, min, max, avg, stddev, p99, hist, lhist or llhist of a value")
      .option("--by", "FIELD,...", add_groupings, "Group by these, as in machine,args.id")
      .repeatable()
      .option("--every", "DURATION", set_period, "Print the aggregates of each such period, as it ends")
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
