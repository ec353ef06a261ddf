#include "bench/report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "bench/measure.hpp"
#include "bench/targets.hpp"

namespace hvtrace::test {
namespace {

struct Row {
  Target target;
  double hvtrace = 0;
  std::optional<double> peer{};
  std::optional<double> times_better{};
  std::optional<bool> met{};
};

bool in_table(const std::string& counter) { return counter == "hvtrace" || counter == "peer"; }

std::optional<Row> row_of(const Report::Result& result) {
  if (!result.error.empty() || !result.counters.contains("hvtrace")) return std::nullopt;
  const Target& target = *std::ranges::find_if(
      kTargets, [&](const Target& known) { return result.name.starts_with(known.prefix); });
  const bool higher = target.better == Better::kHigher;
  Row row{target, median(result.counters.at("hvtrace"))};
  if (result.counters.contains("peer")) row.peer = median(result.counters.at("peer"));
  if (row.peer > 0 && row.hvtrace > 0)
    row.times_better = higher ? row.hvtrace / *row.peer : *row.peer / row.hvtrace;
  if (target.times && row.times_better) row.met = *row.times_better >= *target.times;
  if (target.figure) row.met = higher ? row.hvtrace >= *target.figure : row.hvtrace < *target.figure;
  return row;
}

std::string describe(const Target& target) {
  if (target.times) return fmt::format("ratio >= {}", *target.times);
  if (!target.figure) return "";
  return fmt::format("{} {}", target.better == Better::kHigher ? ">=" : "<", *target.figure);
}

std::string rounded(std::optional<double> value) {
  return !value ? "" : *value < 999 ? fmt::format("{:.3g}", *value) : fmt::format("{:.0f}", *value);
}

std::string json_of(std::string_view text) {
  std::string out = "\"";
  append_escaped(out, text);
  return out + '"';
}

template <class Number>
std::string json_of(std::optional<Number> value) {
  return value && std::isfinite(static_cast<double>(*value)) ? fmt::format("{}", *value) : "null";
}

}  // namespace

void Report::ReportRuns(const std::vector<Run>& runs) {
  for (const Run& run : runs) {
    const std::string name =
        run.run_name.function_name + (run.run_name.args.empty() ? "" : "/" + run.run_name.args);
    const bool is_new = results_.empty() || results_.back().name != name;
    // A benchmark may report its aggregates alone.
    if (run.run_type == Run::RT_Aggregate && (!is_new || run.aggregate_name != "median")) continue;
    if (is_new) {
      results_.push_back({name});
      fmt::print(stderr, "{}: {}\n", name, run.error_occurred ? "failed" : "done");
    }
    Result& result = results_.back();
    if (run.error_occurred) result.error = run.error_message.empty() ? "failed" : run.error_message;
    for (const auto& [counter, value] : run.counters) result.counters[counter].push_back(value);
    if (!run.error_occurred && !run.counters.contains("hvtrace")) {
      result.counters[std::string("wall_") + benchmark::GetTimeUnitString(run.time_unit)].push_back(
          run.GetAdjustedRealTime());
    }
  }
}

std::string Report::text() const {
  constexpr std::string_view kLine = "{:<32} {:>8} {:<14} {:>8} {:<12} {:>6}  {:<13} {}\n";
  std::string table = fmt::format(kLine, "Work", "hvtrace", "", "Peer", "", "Ratio", "Target", "Result");
  std::string rest;
  for (const Result& result : results_) {
    if (!result.error.empty()) {
      table += fmt::format("{:<32} FAILED: {}\n", result.name, printable(result.error));
      continue;
    }
    if (const auto row = row_of(result)) {
      const char* verdict = !row->met ? "" : *row->met ? "met" : "MISSED";
      table += fmt::format(kLine, result.name, rounded(row->hvtrace), row->target.unit, rounded(row->peer),
                           row->peer ? row->target.peer : "", rounded(row->times_better),
                           describe(row->target), verdict);
    }
    std::string_view name = result.name;
    for (const auto& [counter, values] : result.counters) {
      if (in_table(counter)) continue;
      rest += fmt::format("{:<32} {:>8} {}\n", std::exchange(name, ""), rounded(median(values)), counter);
    }
  }
  return table + "\nFigures are medians. A ratio above 1 is in hvtrace's favour.\n" +
         (rest.empty() ? "" : "\n" + rest);
}

std::string Report::json() const {
  std::string out;
  for (const Result& result : results_) {
    out += (out.empty() ? "\n  {\"name\": " : ",\n  {\"name\": ") + json_of(result.name);
    if (!result.error.empty()) out += ", \"error\": " + json_of(result.error);
    if (const auto row = row_of(result)) {
      out += fmt::format(
          R"(, "unit": {}, "hvtrace": {}, "peer": {}, "peer_name": {}, "ratio": {}, "target": {}, "met": {})",
          json_of(row->target.unit), json_of(std::optional(row->hvtrace)), json_of(row->peer),
          json_of(row->target.peer), json_of(row->times_better), json_of(describe(row->target)),
          json_of(row->met));
    }
    std::string counters;
    for (const auto& [counter, values] : result.counters) {
      if (in_table(counter)) continue;
      counters += (counters.empty() ? "" : ", ") + json_of(counter) + ": ";
      counters += json_of(std::optional(median(values)));
    }
    out += ", \"counters\": {" + counters + "}}";
  }
  return "[" + out + "\n]\n";
}

bool Report::failed() const {
  return std::ranges::any_of(results_, [](const Result& result) { return !result.error.empty(); });
}

}  // namespace hvtrace::test
