#include "cli/agg_output.hpp"

#include <fmt/core.h>

#include <cmath>

#include "base/text.hpp"
#include "cli/summary.hpp"
#include "export/json_text.hpp"

namespace hvtrace::cli {
namespace {

using analysis::Aggregator;
using analysis::Bucket;
using analysis::Measure;
using query::Datum;

constexpr uint64_t kBarWidth = 40;

bool fits_integer(double number) { return std::abs(number) < 0x1p62; }

std::string text_of(double number, const Measure& measure) {
  if (measure.is_duration() && fits_integer(number)) return format_duration(Nanos{std::llround(number)});
  if (number == std::floor(number) && fits_integer(number)) return std::to_string(std::llround(number));
  return std::abs(number) >= 1000 ? fmt::format("{:.2f}", number) : fmt::format("{:.6g}", number);
}

std::string text_of(const Datum& result, const Measure& measure) {
  if (result.type == Datum::Type::kMissing) return "-";
  const bool whole = result.type == Datum::Type::kInteger && !measure.is_duration();
  return whole ? result.to_string() : text_of(result.number(), measure);
}

std::string text_of(const Aggregator::Key& key) {
  return key.type == Datum::Type::kMissing ? "-" : printable(key.text);
}

std::string histogram_text(const std::vector<Bucket>& buckets, const Measure& measure) {
  uint64_t tallest = 1;
  for (const Bucket& bucket : buckets) tallest = std::max(tallest, bucket.count);
  std::vector<std::vector<std::string>> rows;
  for (const Bucket& bucket : buckets) {
    const std::string from = text_of(bucket.from, measure);
    const std::string to = text_of(bucket.to, measure);
    rows.push_back({std::isinf(bucket.from) ? "  < " + to
                    : std::isinf(bucket.to) ? "  >= " + from
                                            : fmt::format("  [{}, {})", from, to),
                    std::to_string(bucket.count),
                    std::string((bucket.count * kBarWidth + tallest - 1) / tallest, '#')});
  }
  return format_table(rows, "lrl");
}

std::string table_text(const Aggregator& aggregator) {
  const analysis::Aggregation& aggregation = aggregator.aggregation();
  std::vector<std::vector<std::string>> rows(1);
  for (const analysis::Grouping& grouping : aggregation.by) rows.front().push_back(printable(grouping.text));
  for (const Measure& measure : aggregation.measures) {
    if (!measure.is_histogram()) rows.front().push_back(printable(measure.text));
  }
  const size_t numbers = rows.front().size() - aggregation.by.size();
  if (numbers == 0) return "";
  for (const Aggregator::Group* group : aggregator.groups()) {
    std::vector<std::string>& row = rows.emplace_back();
    for (const Aggregator::Key& key : group->keys) row.push_back(text_of(key));
    for (size_t i = 0; i < aggregation.measures.size(); ++i) {
      const Measure& measure = aggregation.measures[i];
      const analysis::Accumulator& gathered = group->accumulators[i];
      if (!measure.is_histogram())
        row.push_back((gathered.exact() ? "" : "~") + text_of(gathered.result(measure), measure));
    }
  }
  return format_table(rows, std::string(aggregation.by.size(), 'l') + std::string(numbers, 'r'));
}

// JSON has no number for an open end.
std::string json_of(double number) {
  if (!std::isfinite(number)) return "null";
  return number == std::floor(number) && fits_integer(number) ? std::to_string(std::llround(number))
                                                              : Datum::of_real(number).to_string();
}

std::string json_of(const analysis::Accumulator& gathered, const Measure& measure) {
  if (!measure.is_histogram()) {
    const Datum result = gathered.result(measure);
    return !result.is_number()                 ? "null"
           : result.type == Datum::Type::kReal ? json_of(result.real)
                                               : result.to_string();
  }
  std::string json = "[";
  for (const Bucket& bucket : gathered.buckets(measure)) {
    json += fmt::format(R"({}{{"from":{},"to":{},"count":{}}})", json.size() > 1 ? "," : "",
                        json_of(bucket.from), json_of(bucket.to), bucket.count);
  }
  return json + "]";
}

std::string json_of(const Aggregator::Key& key) {
  if (key.type == Datum::Type::kMissing) return "null";
  const bool no_number =
      key.type == Datum::Type::kText || key.text.find('n') != std::string::npos;  // inf, nan
  return no_number ? json_string(key.text) : key.text;
}

}  // namespace

std::string aggregates_as_text(const Aggregator& aggregator) {
  const analysis::Aggregation& aggregation = aggregator.aggregation();
  std::string text = table_text(aggregator);
  for (const Aggregator::Group* group : aggregator.groups()) {
    for (size_t i = 0; i < aggregation.measures.size(); ++i) {
      const Measure& measure = aggregation.measures[i];
      if (!measure.is_histogram()) continue;
      text.append(text.empty() ? "" : "\n").append(printable(measure.text));
      for (size_t key = 0; key < group->keys.size(); ++key) {
        text += fmt::format(", {} = {}", printable(aggregation.by[key].text), text_of(group->keys[key]));
      }
      text += fmt::format(": {} values\n", format_count(group->accumulators[i].count()));
      text += histogram_text(group->accumulators[i].buckets(measure), measure);
    }
  }
  return text;
}

std::string aggregates_as_json(const Aggregator& aggregator) {
  const analysis::Aggregation& aggregation = aggregator.aggregation();
  std::string json = "[";
  for (const Aggregator::Group* group : aggregator.groups()) {
    json += json.size() > 1 ? ",\n{" : "\n{";
    for (size_t key = 0; key < group->keys.size(); ++key) {
      json += fmt::format("{}:{},", json_string(aggregation.by[key].text), json_of(group->keys[key]));
    }
    for (size_t i = 0; i < aggregation.measures.size(); ++i) {
      const Measure& measure = aggregation.measures[i];
      json += fmt::format("{}:{},", json_string(measure.text), json_of(group->accumulators[i], measure));
    }
    const auto exact = [](const analysis::Accumulator& gathered) { return gathered.exact(); };
    if (!std::all_of(group->accumulators.begin(), group->accumulators.end(), exact))
      json += R"("approximate":true,)";
    json.back() = '}';
  }
  return json + "\n]\n";
}

std::string period_as_text(const Aggregator& aggregator, Nanos from, Nanos to) {
  const auto seconds = [](Nanos time) { return std::chrono::duration<double>(time).count(); };
  return fmt::format("{}== {:.3f} s to {:.3f} s\n", from > 0ns ? "\n" : "", seconds(from), seconds(to)) +
         aggregates_as_text(aggregator);
}

std::string period_as_json(const Aggregator& aggregator, Nanos from, Nanos to) {
  std::string groups = aggregates_as_json(aggregator);
  std::erase(groups, '\n');
  const TraceInfo& trace = aggregator.catalog().trace();
  const std::string wall =
      trace.wall_clock_at_start > 0ns ? std::to_string((trace.wall_clock_at_start + from).count()) : "null";
  return fmt::format(R"({{"from_ns":{},"to_ns":{},"wall_ns":{},"groups":{}}})", from.count(), to.count(),
                     wall, groups) +
         "\n";
}

}  // namespace hvtrace::cli
