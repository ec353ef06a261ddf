#include "cli/summary.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"

namespace hvtrace::cli {
namespace {

size_t width_of(const std::string& text) {
  return static_cast<size_t>(
      std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xc0) != 0x80; }));
}

std::string bound_of(Nanos error) {
  return error == 0ns ? "exact" : is_unknown(error) ? "unknown" : "±" + format_duration(error);
}

std::string clock_of(const SourceStatus& status) {
  std::string text = printable(status.clock_method);
  if (status.drift_ppb != 0)
    text += fmt::format(", {:+.1f} ppm", static_cast<double>(status.drift_ppb) / 1000);
  if (status.clock_breaks > 0)
    text += fmt::format(", {} break{}", status.clock_breaks, status.clock_breaks == 1 ? "" : "s");
  return text;
}

// "died", or for a group that ended in several ways, "297 unregistered, 3 died".
std::string endings_of(const SourceGroup& group) {
  if (std::ranges::count(group.endings, 0U) + 1 == std::ssize(group.endings))
    return std::string(name_of(group.status.ending));
  std::string text;
  for (size_t i = 0; i < group.endings.size(); ++i) {
    if (group.endings[i] == 0) continue;
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", format_count(group.endings[i]),
                        name_of(static_cast<Ending>(i)));
  }
  return text;
}

}  // namespace

std::string format_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment) {
  std::vector<size_t> widths(alignment.size());
  for (const auto& row : rows) {
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], width_of(row[column]));
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - width_of(row[column]), ' ');
      text.append(alignment[column] == 'r' ? padding + row[column] : row[column] + padding).append("  ");
    }
    text.erase(text.find_last_not_of(' ') + 1).append("\n");
  }
  return text;
}

std::string source_table(const Catalog& catalog) {
  std::vector<std::vector<std::string>> rows{
      {"machine", "source", "records", "lost", "late", "median bound", "worst bound", "clock", "ended"}};
  for (const SourceGroup& group : group_sources(catalog)) {
    const SourceStatus& status = group.status;
    // A collector has losses when the merger has no room for a program.
    if (group.first->role == SourceRole::kCollector && status.ledger.produced == 0) continue;
    rows.push_back({printable(catalog.machine(group.first->machine).name), printable(group.name),
                    format_count(status.ledger.written), format_count(status.ledger.lost),
                    format_count(status.ledger.late), bound_of(status.median_error),
                    bound_of(status.max_error), clock_of(status), endings_of(group)});
  }
  return rows.size() == 1 ? "no sources\n" : format_table(rows, "llrrrrrll");
}

}  // namespace hvtrace::cli
