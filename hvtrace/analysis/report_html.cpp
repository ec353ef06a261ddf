#include <fmt/core.h>

#include <numeric>

#include "analysis/report.hpp"
#include "base/text.hpp"

namespace hvtrace::analysis {
namespace {

// The policy is a second guard: nothing loads or runs, whatever a name holds. Colours are Okabe and Ito's,
// which people who are colour-blind can tell apart.
constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; --rule: #8884; }
body { font: 14px/1.45 system-ui, sans-serif; max-width: 1280px; margin: 2em auto; padding: 0 1.5em; }
h1 { font-size: 1.6em; margin-bottom: 0; overflow-wrap: anywhere; }
h2 { font-size: 1.15em; margin: 2em 0 .4em; }
h3 { font-size: 1em; font-weight: normal; margin: .8em 0 .2em; overflow-wrap: anywhere; }
ol { font-size: 1.1em; background: #8881; border-left: 4px solid #0072b2; padding: .8em 1em .8em 2.4em; }
li { overflow-wrap: anywhere; unicode-bidi: isolate; }
.note { opacity: .7; margin: .2em 0; }
.axis { display: flex; justify-content: space-between; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .3em .6em; border-bottom: 1px solid var(--rule); text-align: right; white-space: nowrap; }
.text { text-align: left; max-width: 24em; overflow: hidden; text-overflow: ellipsis; unicode-bidi: isolate; }
.chart { width: 30%; min-width: 10em; }
.bar { display: flex; height: 1em; }
i { display: inline-block; width: .75em; height: .75em; margin-right: .35em; }
i, .bar span { background: currentColor; print-color-adjust: exact; }
svg { display: block; width: 100%; height: 64px; fill: currentColor; border: 1px solid var(--rule); }
path { fill: currentColor; }
.c0 { color: #009e73; } .c1 { color: #e69f00; } .c2 { color: #d55e00; } .c3 { color: #8884; }
.c4 { color: #56b4e9; } .c5 { color: #0072b2; } .c6 { color: #999; }
</style>
)";

std::string escaped(std::string_view bytes) {
  std::string text;
  for (const char byte : printable(bytes)) {
    const bool special = byte == '<' || byte == '>' || byte == '&' || byte == '"' || byte == '\'';
    text += special ? fmt::format("&#{};", int{byte}) : std::string(1, byte);
  }
  return text;
}

double share(Nanos part, Nanos whole) {
  return whole > 0ns ? 100 * static_cast<double>(part.count()) / static_cast<double>(whole.count()) : 0;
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
    html += fmt::format(R"(<span class="c{}" style="width:{:.2f}%" title="{}: {}"></span>)", raw(*column.bar),
                        share(std::get<Nanos>(row[i]), full), column.heading, to_text(row[i]));
  }
  return html + "</div></td>";
}

std::string table_html(const Table& table) {
  if (table.rows.empty()) return fmt::format("<p class=\"note\">{}</p>\n", escaped(table.if_empty));
  Nanos longest{};
  for (const auto& row : table.rows) longest = std::max(longest, bar_length(table, row));
  std::string html = R"(<div class="scroll"><table><thead><tr>)";
  for (size_t i = 0; i < table.columns.size(); ++i) {
    const Column& column = table.columns[i];
    html += fmt::format("<th{}>{}{}</th>", is_text_column(table, i) ? R"( class="text")" : "",
                        column.bar ? fmt::format(R"(<i class="c{}"></i>)", raw(*column.bar)) : "",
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
std::string timeline_html(const Timeline& timeline, Nanos length) {
  const Nanos slot_length = length / static_cast<int64_t>(timeline.slots.size()) + 1ns;
  std::string html = fmt::format(
      R"(<h3>{0}</h3><svg role="img" aria-label="The states of {0} over time" viewBox="0 0 {1} 100" )"
      R"(preserveAspectRatio="none" shape-rendering="crispEdges">)",
      escaped(timeline.name), timeline.slots.size());
  for (size_t state = 0; state < StateTimes().size(); ++state) {
    html += fmt::format(R"(<path class="c{}" d=")", state);
    for (size_t slot = 0; slot < timeline.slots.size(); ++slot) {
      const StateTimes& times = timeline.slots[slot];
      if (times[state] == 0ns) continue;
      const double below = share(std::accumulate(times.begin(), times.begin() + state, 0ns), slot_length);
      html += fmt::format("M{} {:.1f}h1v-{:.1f}h-1z", slot, 100 - below, share(times[state], slot_length));
    }
    html += R"("/>)";
  }
  return html + fmt::format("</svg><p class=\"note axis\"><span>0</span><span>{}</span><span>{}</span></p>\n",
                            format_duration(length / 2), format_duration(length));
}

}  // namespace

std::string to_html(const Report& report, std::string_view title) {
  std::string html(kHead);
  html += fmt::format(
      "<title>{0}: hvtrace report</title></head><body>\n<h1>Where the time went in {0}</h1>\n"
      "<p class=\"note\">A trace of {1}.</p>\n",
      escaped(title), format_duration(report.length));
  if (!report.findings.empty()) {
    html += "<ol>\n";
    for (const std::string& finding : report.findings) html += fmt::format("<li>{}</li>\n", escaped(finding));
    html += "</ol>\n";
  }
  for (const Table& table : report.tables) {
    html +=
        fmt::format("<section id=\"{}\"><h2>{}</h2>\n{}", table.key, escaped(table.title), table_html(table));
    if (table.key == "vcpus") {
      for (const Timeline& timeline : report.timelines) html += timeline_html(timeline, report.length);
    }
    html += "</section>\n";
  }
  return html + "</body></html>\n";
}

}  // namespace hvtrace::analysis
