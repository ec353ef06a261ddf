// "Where did the time go?", as findings and tables that text, JSON and HTML all show.
#pragma once

#include <variant>

#include "analysis/vcpu_summary.hpp"
#include "why/explain.hpp"

namespace hvtrace::analysis {

// A double is a percentage, or parts per million. Text is whatever bytes the trace gave.
using Cell = std::variant<std::monostate, std::string, int64_t, uint64_t, double, Nanos>;

// The parts of a bar. The first four are those of VcpuState.
enum class Colour : uint8_t { kGuest, kHypervisor, kPreempted, kIdle, kWaiting, kDevice, kUnknown };

struct Column {
  std::string_view key;
  std::string_view heading;
  std::optional<Colour> bar{};  // Its durations are a part of the row's bar.
  bool rare = false;            // People see it only if it has a duration that is not 0.
};

struct Table {
  std::string_view key;
  std::string_view title;
  std::vector<Column> columns;
  std::vector<std::vector<Cell>> rows{};
  bool bars_fill_row = false;  // Else all bars have one scale.
};

struct Timeline {
  std::string name;
  std::vector<StateTimes> slots;
};

struct Report {
  Nanos from{};  // Since the start of the trace.
  Nanos length{};
  bool whole = true;                  // Else it is of a part of the trace.
  std::vector<std::string> findings;  // The weightiest first.
  std::vector<Table> tables;
  std::vector<Timeline> timelines;
};

// Of the part of the trace that is in the window.
Report make_report(const why::Trace& trace, const Window& window);

// Leaves out the tables that have no rows, and the rare columns that have nothing to say.
Report for_people(Report report);
// "A trace of 1.50 s."
std::string extent_of(const Report& report);

// For people: safe on a terminal, but not yet in a page.
std::string to_text(const Cell& cell);
bool is_text_column(const Table& table, size_t column);

std::string to_json(const Report& report);
// One page that needs nothing else, and has no script.
std::string to_html(const Report& report, std::string_view title);

}  // namespace hvtrace::analysis
