// "Where did the time go?", as findings and tables that text, JSON and HTML all show.
#pragma once

#include <functional>
#include <variant>

#include "analysis/vcpu_summary.hpp"
#include "record/sink.hpp"

namespace hvtrace::analysis {

// A double is a percentage, or parts per million. Text is whatever bytes the trace gave.
using Cell = std::variant<std::monostate, std::string, int64_t, uint64_t, double, Nanos>;

// The parts of a bar. The first four are those of VcpuState.
enum class Colour : uint8_t { kGuest, kHypervisor, kPreempted, kIdle, kWaiting, kDevice, kUnknown };

struct Column {
  std::string_view key;
  std::string_view heading;
  std::optional<Colour> bar{};  // Its durations are a part of the row's bar.
};

struct Table {
  std::string_view key;
  std::string_view title;
  std::string_view if_empty;  // Why it may have no rows.
  std::vector<Column> columns;
  std::vector<std::vector<Cell>> rows{};
  bool bars_fill_row = false;  // Else all bars have one scale.
};

struct Timeline {
  std::string name;
  std::vector<StateTimes> slots;
};

struct Report {
  Nanos length{};
  std::vector<std::string> findings;  // The weightiest first.
  std::vector<Table> tables;
  std::vector<Timeline> timelines;
};

// `replay` plays the whole trace to a sink, and is called twice. `whole` is its catalog, and `end` its last
// time.
Report make_report(const Catalog& whole, Nanos end, const std::function<void(Sink&)>& replay);

// For people: safe on a terminal, but not yet in a page.
std::string to_text(const Cell& cell);
bool is_text_column(const Table& table, size_t column);

std::string to_json(const Report& report);
// One page that needs nothing else, and has no script.
std::string to_html(const Report& report, std::string_view title);

}  // namespace hvtrace::analysis
