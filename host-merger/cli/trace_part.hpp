// The part of a trace file that a command works on.
#pragma once

#include <optional>

#include "base/command_line.hpp"
#include "file/trace_file.hpp"
#include "query/expression.hpp"
#include "query/slice_spec.hpp"
#include "query/wait_sink.hpp"
#include "why/explain.hpp"

namespace hvtrace::cli {

struct TracePart {
  std::vector<std::string> patterns{};
  std::optional<query::Expression> where{};
  std::optional<Nanos> from{};
  std::optional<Nanos> to{};
  std::vector<std::string> slices{};  // As for --slice. The patterns and the condition see them.
  query::WaitKinds waits{};           // Likewise.

  bool by_time_alone() const { return (from || to) && patterns.empty() && !where && slices.empty(); }
};

// -e, --where, --from, --to and --slice.
Command& add_part_options(Command& command, TracePart& part);
// Only --from and --to.
Command& add_time_options(Command& command, TracePart& part);
// Only --slice, for a command that reads a file.
Command& add_slice_option(Command& command, TracePart& part);

// Throws UsageError if --from is after --to.
void check_order(const TracePart& part);

// Throws UsageError for a slice of a form that only a recording can make.
std::vector<query::SliceSpec> slices_of_events(const TracePart& part);
// The trace's catalog with the events of the part's slices, for checking names. Throws likewise.
Catalog catalog_of(const TraceFile& trace, const TracePart& part);

enum class Purpose : uint8_t {
  kPrinting,
  kAnalysis,
  kExport,  // A trace in its own right: it keeps markers, and what was going on when its window opens.
};

// Plays the part to the sink and finishes it. Shows progress, and warns of filters that name nothing.
void play(TraceFile& trace, const TracePart& part, Purpose purpose, Sink& sink);

// The trace with the part's slices, for an analysis that chooses its own windows. It shows progress, and
// refers to `trace`. Warns and throws as play() does.
why::Trace trace_with_slices(TraceFile& trace, const TracePart& part);
// The same without the warnings, for a command that also plays the part.
why::Trace sliced_trace(TraceFile& trace, const TracePart& part);

// A quicker way to export to one .hvt file, for a part by time alone.
void cut(TraceFile& trace, const TracePart& part, const std::string& output);

// Warns of a file that was cut short, and throws Error for one that was damaged.
void check_whole(const TraceFile& trace);

// Throws UsageError if an output would overwrite the input.
void protect_input(const std::string& input, const std::vector<std::string>& outputs);

// The other commands that work on files.
void add_merge(Command program);
void add_agg(Command program);
void add_report(Command program);

}  // namespace hvtrace::cli
