#include <fmt/core.h>

#include <numeric>

#include "analysis/html.hpp"
#include "analysis/report.hpp"

namespace hvtrace::analysis {
namespace {

constexpr std::string_view kReportStyle = R"(
ol { font-size: 1.1em; background: var(--shade); border-left: 4px solid #0072b2; padding: .8em 1em .8em 2.4em; }
.chart { width: 30%; min-width: 10em; }
svg { height: 64px; border: 1px solid var(--rule); }
)";

// Its class in the shared style, after "k-".
std::string_view class_of(Colour colour) {
  constexpr std::string_view kClasses[] = {"running",  "hypervisor", "preempted", "idle",
                                           "cpu_wait", "device",     "unknown"};
  return kClasses[raw(colour)];
}

Nanos bar_length(const Table& table, const std::vector<Cell>& row) {
  Nanos length{};
  for (size_t column = 0; column < row.size(); ++column) {
    if (table.columns[column].bar) length += std::get<Nanos>(row[column]);
  }
  return length;
}

std::string bar(const Table& table, const std::vector<Cell>& row, Nanos full) {
  std::string html = R"(<td class="chart"><div class="bar">)";
  for (size_t i = 0; i < row.size(); ++i) {
    const Column& column = table.columns[i];
    if (!column.bar || std::get<Nanos>(row[i]) == 0ns) continue;
    html += fmt::format(R"(<span class="k-{}" style="width:{:.2f}%" title="{}: {}"></span>)",
                        class_of(*column.bar), percent(std::get<Nanos>(row[i]), full), column.heading,
                        to_text(row[i]));
  }
  return html + "</div></td>";
}

std::string table_html(const Table& table) {
  Nanos longest{};
  for (const auto& row : table.rows) longest = std::max(longest, bar_length(table, row));
  std::string html = R"(<div class="scroll"><table><thead><tr>)";
  for (size_t i = 0; i < table.columns.size(); ++i) {
    const Column& column = table.columns[i];
    html += fmt::format("<th{}>{}{}</th>", is_text_column(table, i) ? R"( class="text")" : "",
                        column.bar ? fmt::format(R"(<i class="k-{}"></i>)", class_of(*column.bar)) : "",
                        column.heading);
  }
  html += longest > 0ns ? "<th></th></tr></thead><tbody>\n" : "</tr></thead><tbody>\n";
  for (const auto& row : table.rows) {
    html += "<tr>";
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string text = escaped(to_text(row[i]));
      html += is_text_column(table, i) ? fmt::format(R"(<td class="text" title="{0}">{0}</td>)", text)
                                       : fmt::format("<td>{}</td>", text);
    }
    if (longest > 0ns) html += bar(table, row, table.bars_fill_row ? bar_length(table, row) : longest);
    html += "</tr>\n";
  }
  return html + "</tbody></table></div>\n";
}

// A column for each slot of time, with the states stacked in it. What is not known stays blank.
std::string timeline_html(const Timeline& timeline, Nanos from, Nanos length) {
  const Nanos slot_length = length / static_cast<int64_t>(timeline.slots.size()) + 1ns;
  std::string html = fmt::format(
      R"(<h3>{0}</h3><svg role="img" aria-label="The states of {0} over time" viewBox="0 0 {1} 100" )"
      R"(preserveAspectRatio="none" shape-rendering="crispEdges">)",
      escaped(timeline.name), timeline.slots.size());
  for (size_t state = 0; state < StateTimes().size(); ++state) {
    html += fmt::format(R"(<path class="k-{}" d=")", class_of(static_cast<Colour>(state)));
    for (size_t slot = 0; slot < timeline.slots.size(); ++slot) {
      const StateTimes& times = timeline.slots[slot];
      if (times[state] == 0ns) continue;
      const double below = percent(std::accumulate(times.begin(), times.begin() + state, 0ns), slot_length);
      html += fmt::format("M{} {:.1f}h1v-{:.1f}h-1z", slot, 100 - below, percent(times[state], slot_length));
    }
    html += R"("/>)";
  }
  return html +
         fmt::format("</svg><p class=\"note axis\"><span>{}</span><span>{}</span><span>{}</span></p>\n",
                     to_text(from), to_text(from + length / 2), to_text(from + length));
}

}  // namespace

std::string to_html(const Report& report, std::string_view title) {
  std::string html = fmt::format("<h1>Where the time went in {}</h1>\n<p class=\"note\">{}</p>\n",
                                 escaped(title), extent_of(report));
  if (!report.findings.empty()) {
    html += "<ol>\n";
    for (const std::string& finding : report.findings) html += fmt::format("<li>{}</li>\n", escaped(finding));
    html += "</ol>\n";
  }
  for (const Table& table : for_people(report).tables) {
    std::string content = table_html(table);
    if (table.key == "vcpus") {
      for (const Timeline& timeline : report.timelines)
        content += timeline_html(timeline, report.from, report.length);
    }
    html += html_section(table.key, escaped(table.title), content);
  }
  return html_page(std::string(title) + ": hvtrace report", kReportStyle, html);
}

}  // namespace hvtrace::analysis
