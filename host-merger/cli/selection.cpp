#include "cli/selection.hpp"

#include "base/error.hpp"
#include "base/output_file.hpp"
#include "base/text.hpp"
#include "cli/progress.hpp"
#include "export/filter_sink.hpp"
#include "file/cut.hpp"
#include "query/where_sink.hpp"

namespace hvtrace::cli {
namespace {

// Judges progress by the time that the stream has reached.
class ProgressSink final : public Sink {
 public:
  ProgressSink(const TraceFile& trace, const Window& window, Purpose purpose)
      : progress_(purpose == Purpose::kPrinting),
        job_("reading " + trace.file().path()),
        from_(std::max(window.from, trace.catalog().trace().start)),
        length_(std::max(1ns, std::min(window.to, trace.last_time()) - from_)) {}

  void define(const Definition& /*definition*/) override {}
  void write(std::span<const Event> events) override {
    if (events.empty()) return;
    records_ += events.size();
    const auto reached = static_cast<double>(std::max(0ns, events.back().time - from_).count());
    progress_.update(job_, records_, reached / static_cast<double>(length_.count()));
  }
  void write_side(std::span<const Event> /*events*/) override {}
  void flush() override {}
  void finish() override { progress_.clear(); }

 private:
  Progress progress_;
  std::string job_;
  Nanos from_;
  Nanos length_;
  uint64_t records_ = 0;
};

Window window_of(const TraceFile& trace, const Selection& selection, Purpose purpose) {
  Window window = trace.window(selection.from, selection.to);
  window.with_context = purpose == Purpose::kExport && selection.from;
  return window;
}

void check_times(const TraceFile& trace, const Selection& selection) {
  if (selection.from && selection.to && *selection.from > *selection.to) {
    throw UsageError("--from is after --to; swap them");
  }
  if (const Nanos length = trace.last_time() - trace.catalog().trace().start; selection.from > length) {
    warn("--from is past the end of the trace, which lasts " + format_duration(length));
  }
}

void play_matching(TraceFile& trace, const Selection& selection, Purpose purpose, Sink& sink) {
  const Window window = window_of(trace, selection, purpose);
  ProgressSink progress(trace, window, purpose);
  FilterSink filter(selection.patterns, purpose != Purpose::kExport, sink);
  Fanout both;
  both.add(progress);
  both.add(filter);
  trace.replay(both, window);
}

}  // namespace

Command& add_selection(Command& command, Selection& selection) {
  return command
      .option("-e,--event", "PATTERN", selection.patterns, "A glob over [machine/]category:name; ! excludes")
      .option(
          "--where", "EXPR", [&](auto& text) { selection.where.emplace(text); },
          "A condition, as in 'dur > 5ms && machine == \"web1\"'")
      .option(
          "--from", "T", [&](auto& text) { selection.from = parse_duration(text); },
          "From the trace's start, as in 1.5s")
      .option(
          "--to", "T", [&](auto& text) { selection.to = parse_duration(text); }, "Likewise");
}

void play(TraceFile& trace, const Selection& selection, Purpose purpose, Sink& sink) {
  check_times(trace, selection);
  for (const std::string& pattern : unmatched_patterns(selection.patterns, trace.catalog())) {
    warn("no event in the trace matches '" + pattern + "'");
  }
  if (!selection.where) return play_matching(trace, selection, purpose, sink);

  for (const std::string& sentence : selection.where->unknown_arguments(trace.catalog())) warn(sentence);
  query::WhereSink where(*selection.where, purpose != Purpose::kExport, sink);
  if (query::Judge(*selection.where, trace.catalog()).waits_for_ends()) {
    Fanout nowhere;
    query::WhereSink rehearsal(*selection.where, true, nowhere);
    rehearsal.rehearse();
    play_matching(trace, selection, purpose, rehearsal);
    where.foresee(std::move(rehearsal).hindsight());
  }
  play_matching(trace, selection, purpose, where);
}

void cut(TraceFile& trace, const Selection& selection, const std::string& output) {
  check_times(trace, selection);
  hvtrace::cut(trace, window_of(trace, selection, Purpose::kExport), OutputFile(output));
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
    if (same_file(input, output) || same_file(input + "/metadata", output + "/metadata")) {
      throw UsageError("'" + output + "' is the input; give the output another name");
    }
  }
}

}  // namespace hvtrace::cli
