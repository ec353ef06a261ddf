#include <fmt/core.h>

#include "analysis/why_page.hpp"
#include "base/error.hpp"
#include "base/output_file.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/record_options.hpp"
#include "cli/trace_part.hpp"
#include "engine/heap.hpp"
#include "why/explain.hpp"
#include "why/print.hpp"

namespace hvtrace::cli {
namespace {

// All others are those of `record`.
constexpr std::array<std::string_view, 11> kOptionsForFiles{"--of",   "--where",   "--thread",   "--from",
                                                            "--to",   "--slowest", "--baseline", "--no-args",
                                                            "--json", "--html",    "--slice"};

struct WhyArguments {
  std::string input;
  why::Question question;
  TracePart part;
  std::string baseline;
  bool no_arguments = false;
  bool json = false;
  std::string html;
  RecordArguments recording;
};

size_t parse_slowest(const std::string& text) {
  const auto count = parse_integer<size_t>(text);
  if (!count || *count == 0 || *count > why::kMostSlowest) {
    throw UsageError(fmt::format("'{}' is out of range; give 1 to {}", text, why::kMostSlowest));
  }
  return *count;
}

void check_options(const WhyArguments& arguments, const std::vector<std::string>& given) {
  const auto require = [](bool holds, const std::string& message) {
    if (!holds) throw UsageError(message);
  };
  const why::Question& question = arguments.question;
  require(!arguments.json || arguments.html != "-", "--json and `--html -` both print; give --html a file");
  require(question.thread.empty() || (question.patterns.empty() && !question.where),
          "--of and --where choose slices, and --thread needs none; leave one out");
  check_order(arguments.part);
  const RecordCommand& run = arguments.recording.run;
  if (arguments.input.empty()) {
    require(!given.empty() || !run.foreground.command.empty(),
            "give a FILE, or say what to record, as in `hvtrace why --vm db1 -d 10s`");
    require(!run.recording.storage.rotates() && run.recording.storage.snapshot_on.empty(),
            "why explains one file; use --stop-on, or give it a file that `hvtrace record` wrote");
    return;
  }
  require(run.foreground.command.empty(), "a command is for recording; leave out either it or FILE");
  for (const std::string& option : given) {
    require(std::find(kOptionsForFiles.begin(), kOptionsForFiles.end(), option) != kOptionsForFiles.end(),
            option + " is for recording; leave out either it or FILE");
  }
}

void answer(WhyArguments& arguments, TraceFile& file, std::optional<TraceFile>& baseline,
            std::optional<OutputFile>& page) {
  why::Question& question = arguments.question;
  question.window = file.window(arguments.part.from, arguments.part.to);
  question.with_arguments = !arguments.no_arguments;
  if (question.window.from > file.last_time()) {
    throw Error("--from is past the end of the trace, which lasts " +
                format_duration(file.last_time() - file.catalog().trace().start));
  }
  const why::Trace trace = trace_with_slices(file, arguments.part);
  if (question.where) {
    for (const std::string& sentence : question.where->unknown_arguments(trace.catalog)) warn(sentence);
  }
  std::optional<why::Trace> good;
  if (baseline)
    question.baseline = &good.emplace(trace_with_slices(*baseline, {.slices = arguments.part.slices}));
  why::Explanation explanation = why::explain(trace, question);
  if (!file.complete()) {
    explanation.caveats.insert(
        explanation.caveats.begin(),
        "The file is damaged or was cut short, so records may be missing with no marker.");
  }

  if (page) {
    page->write(analysis::to_html(explanation, arguments.input.substr(arguments.input.rfind('/') + 1)));
    page->close();
    if (arguments.html != "-") inform("wrote " + arguments.html);
  }
  if (arguments.html != "-")
    OutputFile("-").write(arguments.json ? to_json(explanation) : to_text(explanation));
  check_whole(file);
  if (baseline) check_whole(*baseline);
}

int run_why(WhyArguments& arguments, const std::vector<std::string>& given) {
  RecordArguments& recording = arguments.recording;
  const bool records = arguments.input.empty();
  const auto is_trace = [](const std::string& output) { return output.ends_with(".hvt"); };
  std::vector<std::string>& outputs = recording.options.outputs;
  if (std::none_of(outputs.begin(), outputs.end(), is_trace)) outputs.emplace_back("why.hvt");
  recording.settle();
  // Here the condition chooses slices. The walk needs all other records.
  RecordingConfig& config = recording.run.recording;
  if (!config.storage.where.empty()) arguments.question.where.emplace(config.storage.where);
  config.storage.where.clear();
  config.session.sources.where.clear();
  check_options(arguments, given);

  // All that can be wrong is found before a recording begins.
  std::optional<TraceFile> baseline;
  if (!arguments.baseline.empty()) {
    baseline.emplace(arguments.baseline);
    protect_input(arguments.baseline, {arguments.html});
    if (records) protect_input(arguments.baseline, outputs);
  }
  std::optional<TraceFile> file;
  if (records) {
    arguments.input = *std::find_if(outputs.begin(), outputs.end(), is_trace);
    if (arguments.html == arguments.input)
      throw UsageError("--html and -o name one file; give the page another name");
  } else {
    arguments.part.slices = config.session.sources.slices;
    keep_freed_tables();
    // A page is not emptied for a file that is no trace.
    file.emplace(arguments.input);
  }
  protect_input(arguments.input, {arguments.html});
  std::optional<OutputFile> page;
  if (!arguments.html.empty()) page.emplace(arguments.html);

  const int status = records ? recording.record() : 0;
  if (records) file.emplace(arguments.input);
  answer(arguments, *file, baseline, page);
  return status;
}

}  // namespace

void add_why(Command program) {
  const auto arguments = std::make_shared<WhyArguments>();
  WhyArguments& all = *arguments;
  Command command =
      program.subcommand("why", "Name the cause of slow requests, from a trace or from a new recording");
  command.example("sudo hvtrace why --vm db1 -d 10s --slice 'db1/sync=syscall:fdatasync'")
      .example("sudo hvtrace why -d 10s --slice 'gc=usdt:/usr/bin/python3:gc__start..gc__done'")
      .example("hvtrace why demo.hvt --of demo:request --html why.html")
      .example("hvtrace why bad.hvt --baseline good.hvt")
      .example("hvtrace why trace.hvt --thread web1/nginx --from 2s --to 2.5s")
      .argument("FILE", all.input,
                "A .hvt file. With none, it records first, and takes the options of record")
      .option("--of", "PATTERN", all.question.patterns,
              "The slices to explain, as in -e [the likeliest name]")
      .option("--thread", "[MACHINE/]TID|NAME", all.question.thread, "Explain this thread, and no slices");
  add_time_options(command, all.part)
      .option(
          "--slowest", "N", [&all](auto& text) { all.question.slowest = parse_slowest(text); },
          "How many slices to follow [5]")
      .option("--baseline", "FILE", all.baseline, "Say what has changed since this good trace")
      .flag("--no-args", all.no_arguments, "Leave out the slices' arguments, such as SQL")
      .flag("--json", all.json, "Print JSON")
      .option("--html", "OUT", all.html, "Also write one page with charts")
      .group("Recording")
      .option("-o,--output", "FILE", all.recording.options.outputs, "Where the recording is kept [why.hvt]");
  all.recording.add_to(command);
  command.describe("--where", "Explain only the slices for which this holds");
  command.run([arguments, command] { return run_why(*arguments, command.options_given()); });
}

}  // namespace hvtrace::cli
