#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/progress.hpp"
#include "cli/summary.hpp"
#include "cli/trace_part.hpp"
#include "engine/heap.hpp"
#include "export/outputs.hpp"
#include "import/importers.hpp"
#include "merge/merge_files.hpp"
#include "query/gpu_job_sink.hpp"
#include "query/slice_sink.hpp"
#include "record/threaded_sink.hpp"
#include "textlog/timestamp.hpp"

namespace hvtrace::cli {
namespace {

using import::InputOptions;
using import::Stage;

struct MergeArguments {
  std::vector<InputOptions> inputs;
  std::vector<std::string> outputs;
  std::string match;
  TracePart part;  // Only its slices.
};

// What a user should know before trusting the result.
void warn_of_doubts(const import::Alignment& alignment) {
  const auto range_of = [](const import::Aligned& input) {
    return std::pair(input.map.time_of(input.stage->first()), input.map.time_of(input.stage->last()));
  };
  for (const import::Aligned& input : alignment.inputs) {
    if (input.stage->empty()) continue;
    const auto [first, last] = range_of(input);
    if (first == -kNever || last == kNever) {
      throw UsageError("'" + input.stage->options().path +
                       "' would lie over 146 years from time 0; check --rate, --offset and --sync");
    }
    const import::Aligned& other = alignment.inputs.front();
    const Nanos gap = std::max(first - range_of(other).second, range_of(other).first - last);
    if (!other.stage->empty() && gap > 1h) {
      input.stage->warn("it lies " + format_duration(gap) + " from '" + other.stage->options().path +
                        "'; if they were recorded together, give --offset, --sync or --match");
    }
  }
}

int merge(const MergeArguments& arguments) {
  for (const InputOptions& input : arguments.inputs) protect_input(input.path, arguments.outputs);
  const std::vector<query::SliceSpec> slices = slices_of_events(arguments.part);
  keep_freed_tables();
  Outputs outputs(arguments.outputs);
  ThreadedSink writing(outputs.sink());
  Progress progress;
  std::list<Stage> stages;
  uint64_t records = 0;
  for (const InputOptions& input : arguments.inputs) {
    Stage& stage = stages.emplace_back(input, [&](const std::string& text) {
      progress.clear();
      warn(text);
    });
    read_input(stage, [&](double done) { progress.update("reading " + input.path, stage.records(), done); });
    records += stage.records();
  }
  const import::Alignment alignment = align(stages, arguments.match);
  warn_of_doubts(alignment);
  std::optional<query::SliceSink> slicing;
  if (!slices.empty()) slicing.emplace(slices, writing, query::SliceSink::kHoldBytesForFiles);
  Sink& sliced = slicing ? static_cast<Sink&>(*slicing) : writing;
  std::optional<query::GpuJobSink> gpu_jobs;
  const auto has_gpu_events = [](const Stage& stage) {
    return std::ranges::any_of(stage.schemas, is_gpu_job_event);
  };
  if (std::ranges::any_of(stages, has_gpu_events)) gpu_jobs.emplace(sliced);
  const Catalog merged =
      merge_files(alignment, gpu_jobs ? static_cast<Sink&>(*gpu_jobs) : sliced, [&](uint64_t done) {
        progress.update("merging", done, static_cast<double>(done) / static_cast<double>(records + 1));
      });
  progress.clear();

  const Catalog& catalog = gpu_jobs ? gpu_jobs->catalog() : merged;
  for (const std::string& problem : query::slice_problems(catalog, slices)) warn(problem);
  std::fputs(source_table(catalog).c_str(), stderr);
  for (const SourceGroup& group : group_sources(catalog)) {
    const SourceStatus& status = group.status;
    if (status.ledger.lost == 0 && status.ending < Ending::kVanished) continue;
    warn(catalog.machine(group.first->machine).name + "/" + group.name + ": its tracer lost " +
         (status.ledger.lost > 0 ? format_count(status.ledger.lost) : "an unknown number of") +
         " records; `hvtrace dump -e hvtrace:lost` shows where");
  }
  for (const std::string& path : arguments.outputs) inform("wrote " + path);
  return 0;
}

void set_format(InputOptions& input, const std::string& name) {
  const std::string names = import::format_names();
  const auto known = split(names, "|");
  if (std::find(known.begin(), known.end(), name) == known.end()) {
    throw UsageError("'" + name + "' is not known; give one of " + names);
  }
  input.format = name;
}

void set_bits(InputOptions& input, const std::string& text) {
  input.bits = parse_integer<uint32_t>(text).value_or(0);
  if (input.bits < 8 || input.bits > 64) throw UsageError("'" + text + "' is out of range; give 8 to 64");
}

void set_year(InputOptions& input, const std::string& text) {
  input.year = parse_integer<int>(text);
  if (input.year < 2002 || input.year > 2100)
    throw UsageError("'" + text + "' is out of range; give 2002 to 2100");
}

void set_guest_of(InputOptions& input, const std::string& text) {
  input.guest_of = Tid{parse_integer<int32_t>(text).value_or(0)};
  if (input.guest_of <= Tid{0}) throw UsageError("'" + text + "' is not a process id; give one such as 1234");
}

}  // namespace

void add_merge(Command program) {
  const auto arguments = std::make_shared<MergeArguments>();
  std::vector<InputOptions>& inputs = arguments->inputs;
  Command command = program.subcommand("merge", "Combine traces and logs from other tools on one clock");
  add_slice_option(command, arguments->part)
      .example("hvtrace merge -o all.hvt --input host.dat --rate 2.6GHz --input guest.dat")
      .example("hvtrace merge -o all.pftrace --match id --input app.jsonl --input gpu.json.gz")
      .example(
          "hvtrace merge -o all.hvt --input host.hvt --input dsp.log --rate 19.2MHz --bits 32 --sync "
          "96000=81.5s")
      .option("-o,--output", "OUT", arguments->outputs, "The extension is the format, as for export")
      .required()
      .option("--match", "FIELD", arguments->match, "Align by events that have the same value in this field")
      .option(
          "-i,--input", "FILE", [&inputs](const std::string& path) { inputs.push_back({path}); },
          "A trace, a log or a CTF folder; - is standard input")
      .repeatable()
      .required()
      .group("For the --input before it");
  const auto per_input = [&](const char* name, const std::string& type,
                             void (*set)(InputOptions&, const std::string&), const char* help) {
    const auto parse = [&inputs, set](const std::string& text) {
      if (inputs.empty()) throw UsageError("it belongs to one input; put it after that --input");
      set(inputs.back(), text);
    };
    command.option(name, type, parse, help).repeatable();
  };
  per_input("--format", import::format_names(), set_format, "[from the content]");
  per_input(
      "--machine", "NAME", [](auto& input, auto& name) { input.machine = name; },
      "The machine that it is from [host]");
  per_input(
      "--rate", "RATE", [](auto& input, auto& text) { input.rate = import::parse_rate(text); },
      "Of its ticks, as in 19.2MHz");
  per_input("--bits", "N", set_bits, "Where its counter wraps [64]");
  per_input(
      "--wrap", "DURATION", [](auto& input, auto& text) { input.wrap = parse_duration(text); },
      "The time after which its clock wraps");
  per_input(
      "--unit", "s|ms|us|ns", [](auto& input, auto& text) { input.unit = textlog::parse_unit(text); },
      "Of the numbers that are the times of a log or CTF");
  per_input(
      "--zone", "ZONE", [](auto& input, auto& text) { input.zone = textlog::parse_zone(text); },
      "Of a log's dates: UTC, or as in +01:00 [this machine's]");
  per_input("--year", "YEAR", set_year, "Of a log's first date, if it has none [the latest that fits]");
  per_input("--guest-of", "PID", set_guest_of, "Its hypervisor, in the input that has KVM's events");
  per_input(
      "--offset", "DURATION",
      [](auto& input, auto& text) { input.offset = import::parse_signed_duration(text); },
      "Added to its times; may be 0 or negative");
  per_input(
      "--sync", "TICKS=NS", [](auto& input, auto& text) { input.syncs.push_back(import::parse_sync(text)); },
      "A reading of its clock and the trace's time then; repeat it to follow drift");
  per_input(
      "--pattern", "REGEX", [](auto& input, auto& text) { input.pattern = text; },
      "For a log: zephyr, kernel, journal, iso, or groups ts, name and any fields");
  command.run([arguments] { return merge(*arguments); });
}

}  // namespace hvtrace::cli
