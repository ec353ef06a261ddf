#include "cli/trace_part.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "base/output_file.hpp"
#include "base/text.hpp"
#include "cli/progress.hpp"
#include "export/filter_sink.hpp"
#include "file/cut.hpp"
#include "query/slice_sink.hpp"
#include "query/where_sink.hpp"
#include "sources/kernel/slice_request.hpp"

namespace hvtrace::cli {
namespace {

// Judges progress by the time that the stream has reached.
class ProgressSink final : public Consumer {
 public:
  ProgressSink(const TraceFile& trace, const Window& window, Purpose purpose)
      : progress_(purpose == Purpose::kPrinting),
        job_("reading " + trace.file().path()),
        from_(std::max(window.from, trace.catalog().trace().start)),
        length_(std::max(1ns, std::min(window.to, trace.last_time()) - from_)) {}

  void consume(std::span<const Event> events) override {
    records_ += events.size();
    const auto reached = static_cast<double>(std::max(0ns, events.back().time - from_).count());
    progress_.update(job_, records_, reached / static_cast<double>(length_.count()));
  }
  void consume_side(std::span<const Event> /*events*/) override {}
  void finish() override { progress_.clear(); }

 private:
  Progress progress_;
  std::string job_;
  Nanos from_;
  Nanos length_;
  uint64_t records_ = 0;
};

Window window_of(const TraceFile& trace, const TracePart& part, Purpose purpose) {
  Window window = trace.window(part.from, part.to);
  window.with_context = purpose == Purpose::kExport && part.from;
  return window;
}

void check_times(const TraceFile& trace, const TracePart& part) {
  check_order(part);
  if (const Nanos length = trace.last_time() - trace.catalog().trace().start; part.from > length) {
    warn("--from is past the end of the trace, which lasts " + format_duration(length));
  }
}

// Gives the catalog with the part's slices.
Catalog check_part(const TraceFile& trace, const TracePart& part) {
  check_times(trace, part);
  Catalog catalog = catalog_of(trace, part);
  for (const std::string& problem : query::slice_problems(trace.catalog(), query::parse_slices(part.slices)))
    warn(problem);
  return catalog;
}

void play_sliced(TraceFile& trace, const std::vector<std::string>& specs, const Window& window,
                 Purpose purpose, Sink& sink) {
  ProgressSink progress(trace, window, purpose);
  Fanout both;
  both.add(progress);
  std::optional<query::SliceSink> slices;
  if (!specs.empty()) slices.emplace(query::parse_slices(specs), sink, query::SliceSink::kHoldBytesForFiles);
  both.add(slices ? *slices : sink);
  trace.replay(both, window);
}

void play_matching(TraceFile& trace, const TracePart& part, Purpose purpose, Sink& sink) {
  FilterSink filter(part.patterns, purpose != Purpose::kExport, sink);
  std::optional<query::WaitSink> waits;
  if (part.waits.any()) waits.emplace(part.waits, filter);
  play_sliced(trace, part.slices, window_of(trace, part, purpose), purpose,
              waits ? static_cast<Sink&>(*waits) : filter);
}

// Whether `path` is `folder`, or lies below it.
bool lies_in(const std::string& path, const std::string& folder) {
  std::error_code absent;
  for (auto above = std::filesystem::canonical(path, absent); !above.empty(); above = above.parent_path()) {
    if (std::filesystem::equivalent(above, folder, absent)) return true;
    if (!above.has_relative_path()) break;
  }
  return false;
}

}  // namespace

Command& add_part_options(Command& command, TracePart& part) {
  command.option("-e,--event", "PATTERN", part.patterns, "A glob over [machine/]category:name; ! excludes")
      .option(
          "--where", "EXPR", [&](auto& text) { part.where.emplace(text); },
          "A condition, as in 'dur > 5ms && machine == \"web1\"'");
  return add_slice_option(add_time_options(command, part), part);
}

Command& add_time_options(Command& command, TracePart& part) {
  const auto set_from = [&part](const std::string& text) { part.from = parse_duration(text); };
  const auto set_to = [&part](const std::string& text) { part.to = parse_duration(text); };
  return command.option("--from", "T", set_from, "From the trace's start, as in 1.5s")
      .option("--to", "T", set_to, "Likewise");
}

Command& add_slice_option(Command& command, TracePart& part) {
  const auto add = [&part](const std::string& text) { check_slice(part.slices.emplace_back(trimmed(text))); };
  return command
      .option("--slice", "SPEC", add, "[machine/]NAME=event:PATTERN..PATTERN [key=FIELD]: makes slice:NAME")
      .repeatable();
}

void check_order(const TracePart& part) {
  if (part.from && part.to && *part.from > *part.to) throw UsageError("--from is after --to; swap them");
}

std::vector<query::SliceSpec> slices_of_events(const TracePart& part) {
  std::vector<query::SliceSpec> slices = query::parse_slices(part.slices);
  for (const query::SliceSpec& slice : slices) {
    if (slice.form == query::SliceSpec::Form::kEvents) continue;
    throw UsageError(slice.event_name() + " needs events that a file does not have; give that --slice to " +
                     "`hvtrace record`, or use the form event:PATTERN..PATTERN");
  }
  return slices;
}

Catalog catalog_of(const TraceFile& trace, const TracePart& part) {
  Catalog catalog = query::with_slice_schemas(trace.catalog(), slices_of_events(part));
  for (const Schema& schema : part.waits.schemas())
    catalog.apply(SchemaInfo{static_cast<SchemaId>(catalog.schemas().size()), schema});
  return catalog;
}

void play(TraceFile& trace, const TracePart& part, Purpose purpose, Sink& sink) {
  const Catalog catalog = check_part(trace, part);
  for (const std::string& pattern : unmatched_patterns(part.patterns, catalog)) {
    warn("no event in the trace matches '" + pattern + "'");
  }
  if (!part.where) return play_matching(trace, part, purpose, sink);

  for (const std::string& sentence : part.where->unknown_arguments(catalog)) warn(sentence);
  query::WhereSink where(*part.where, purpose != Purpose::kExport, sink);
  if (query::Judge(*part.where, catalog).waits_for_ends()) {
    Fanout nowhere;
    query::WhereSink first_pass(*part.where, true, nowhere);
    first_pass.only_find_passing_begins();
    play_matching(trace, part, purpose, first_pass);
    where.set_passing_begins(first_pass.take_passing_begins());
  }
  play_matching(trace, part, purpose, where);
  if (where.turned_away() > 0) warn(turned_away_note(where.turned_away()));
}

why::Trace trace_with_slices(TraceFile& trace, const TracePart& part) {
  check_part(trace, part);
  return sliced_trace(trace, part);
}

why::Trace sliced_trace(TraceFile& trace, const TracePart& part) {
  why::Trace sliced(trace);
  sliced.catalog = catalog_of(trace, part);
  sliced.play = [&trace, specs = part.slices](Sink& sink, const Window& window) {
    play_sliced(trace, specs, window, Purpose::kAnalysis, sink);
  };
  return sliced;
}

void cut(TraceFile& trace, const TracePart& part, const std::string& output) {
  check_times(trace, part);
  hvtrace::cut(trace, window_of(trace, part, Purpose::kExport), OutputFile(output));
}

void check_whole(const TraceFile& trace) {
  const std::string& path = trace.file().path();
  if (!trace.file().ended()) warn("'" + path + "' was cut short; all its whole blocks were read");
  if (trace.file().ended() && trace.damaged_blocks() > 0) {
    throw Error("'" + path + "' has " + format_count(trace.damaged_blocks()) +
                " damaged blocks, and all the others were read; copy it again from where it was recorded");
  }
  if (trace.damaged_blocks() > 0)
    warn(format_count(trace.damaged_blocks()) + " damaged blocks were left out");
}

void protect_input(const std::string& input, const std::vector<std::string>& outputs) {
  for (const std::string& output : outputs) {
    // A CTF trace can be named by one of its files, or by a folder above it.
    const bool is_ctf = ::access((output + "/metadata").c_str(), F_OK) == 0;
    if (same_file(input == "-" ? "/dev/stdin" : input, output) ||
        (is_ctf && (lies_in(input, output) || lies_in(output, input)))) {
      throw UsageError("'" + output + "' is the input; give the output another name");
    }
  }
}

}  // namespace hvtrace::cli
