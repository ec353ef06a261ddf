#include "analysis/why_page.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <map>
#include <span>

#include "analysis/html.hpp"
#include "analysis/why_charts.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "why/print.hpp"

namespace hvtrace::analysis {
namespace {

// In characters.
constexpr size_t kLongestSentence = 600;
constexpr size_t kLongestValue = 1200;

constexpr size_t kMostCaveats = 20;
constexpr size_t kMostCauses = 8;
constexpr size_t kMostVia = 6;
constexpr size_t kMostFunctions = 4;
constexpr size_t kMostArguments = 16;
constexpr double kLeastShareForVia = 0.1;

constexpr std::string_view kWhyStyle = R"(
body { max-width: 1200px; }
header { border-left: 5px solid var(--k); padding-left: 1.1em; }
header h1 { font-size: 1.55em; font-weight: 600; margin: .15em 0 .3em; }
.figures { display: flex; flex-wrap: wrap; gap: .3em 2.2em; margin: .7em 0 0; color: var(--faint); }
.figures b { font-size: 1.25em; font-weight: 600; color: CanvasText; }
#caveats { margin-top: 1.4em; padding: .6em 1.1em; background: #e69f001c; border-radius: 6px; }
#caveats h2 { font-size: 1em; margin: 0; }
#caveats ul { margin: .2em 0 0; padding-left: 1.2em; }
th { font-weight: normal; font-size: .9em; color: var(--faint); }
code, dd { font: .92em/1.45 ui-monospace, monospace; }
.plot { position: relative; height: 170px; margin: 1.4em 2.6em .5em 4.2em; }
.plot svg { height: 100%; overflow: visible; position: absolute; }
.plot path { fill: none; stroke: #5b87ad; stroke-linecap: round; vector-effect: non-scaling-stroke; }
.means { stroke-width: 5; } .ranges { stroke-width: 1.5; opacity: .45; }
.grid, .median { position: absolute; width: 100%; border-top: 1px solid var(--rule); }
.median { border-top: 1px dashed var(--faint); }
.plot span { position: absolute; top: -.8em; font-size: .9em; color: var(--faint); white-space: nowrap; }
.grid span { right: 100%; margin-right: .9em; } .median span { left: 100%; margin-left: .7em; }
.times { display: flex; margin: 0 2.6em .6em 4.2em; text-align: center; white-space: nowrap; }
.times span { flex: 2; font-size: .9em; min-width: 0; }
.times :first-child { flex: 1; text-align: left; } .times :last-child { flex: 1; direction: rtl; text-align: right; }
.rank { display: inline-block; width: 20px; border-radius: 50%; background: var(--k); color: #fff;
  font: 600 11px/20px system-ui, sans-serif; text-align: center; text-decoration: none; white-space: nowrap; }
.plot .rank { position: absolute; margin: -10px; box-shadow: 0 0 0 1.5px Canvas; }
.lasts { position: absolute; height: 4px; margin-top: -2px; background: var(--k); opacity: .5; }
.causes td { vertical-align: baseline; padding-block: .45em; }
.causes .share { width: 4em; font-weight: 600; } .causes .time { width: 6em; } .causes .kind { width: 8.5em; }
.causes .size { width: 18%; } .causes .bar { height: .8em; background: var(--shade); }
.culprit, .does { text-align: left; white-space: normal; min-width: 14em; }
.culprit p { margin: 0; }
article { margin: 1em 0; padding: .3em 1em .7em; border: 1px solid var(--rule); border-radius: 6px;
  break-inside: avoid; }
article:target { border-color: var(--k); }
article h3 { margin: .5em 0; } article h3 b { font-size: 1.15em; margin: 0 .5em 0 .3em; }
dl { display: flex; flex-wrap: wrap; gap: .3em; margin: .5em 0; }
dl div { display: flex; gap: .7em; align-items: baseline; padding: .25em .7em; max-width: 100%;
  background: var(--shade); border-radius: 4px; }
dt { color: var(--faint); flex: none; max-width: 12em; }
dd { margin: 0; min-width: 0; max-height: 11.6em; overflow-y: auto; white-space: pre-wrap; }
.fall, article p { font-size: 13px; } sup { line-height: 0; vertical-align: baseline; font-size: 1em; }
.fall td { padding-block: .15em; border: 0; } .fall .text { max-width: 17em; }
.fall tbody tr:hover { background: var(--shade); }
.track { width: 30%; min-width: 14em; } .track svg { height: 14px; background: var(--shade); }
.fall .k-idle path { transform: scaleY(.4); transform-origin: center; fill: #8888; }
.flame { position: relative; height: calc(var(--rows) * 19px); margin-top: .8em; break-inside: avoid; }
.flame div { position: absolute; bottom: calc(var(--row) * 19px); font-size: 11px; line-height: 18px;
  color: #1c1c1c; text-indent: 4px; white-space: nowrap; overflow: hidden; text-overflow: ellipsis;
  border-right: 1px solid Canvas; border-radius: 2px; }
.place { background: #c9d3dd; } .f0 { background: #f6b26b; } .f1 { background: #f8cb7e; }
.f2 { background: #f29e74; } .f3 { background: #f4d98b; }
@media (max-width: 900px) { .fall tr > :nth-child(5) { display: none; } .does, .track { min-width: 8em; }
  .fall .text { max-width: 10em; } }
@media (max-width: 640px) { .times :nth-child(even), .causes .size { display: none; } }
)";

template <class Item>
std::span<const Item> first_of(const std::vector<Item>& items, size_t most) {
  return std::span(items).first(std::min(items.size(), most));
}

std::string share_text(double share) { return share < 0.01 ? "&lt;1%" : fmt::format("{:.0f}%", 100 * share); }

std::string header_html(const why::Explanation& explanation, std::string_view title) {
  const std::string from = utc_time(explanation, explanation.from, 0);
  const std::string period = format_duration(explanation.to - explanation.from) +
                             (from.empty() ? "" : fmt::format(" from <time>{} UTC</time>", from));
  std::string html =
      fmt::format("<header class=\"k-{}\"><p class=\"note\">hvtrace why · {} · {}</p>\n<h1>{}</h1>\n",
                  name_of(explanation.causes.empty() ? why::Kind::kUnknown : explanation.causes.front().kind),
                  escaped(title, kLongestPhrase), period, escaped(explanation.verdict, kLongestSentence));
  const std::string subject = escaped(explanation.subject, kLongestPhrase);
  if (explanation.latency.empty())
    return fmt::format("{}<p class=\"figures\">{}</p></header>\n", html, subject);
  html += fmt::format(
      R"(<p class="figures"><span><b>{}</b> of {}</span> <span>p50 <b>{}</b></span> <span>p99 <b>{}</b></span>)",
      format_count(explanation.slices), subject, format_duration(explanation.p50),
      format_duration(explanation.p99));
  if (!explanation.slowest.empty())
    html += fmt::format(" <span>slowest <b>{}</b></span>", format_duration(explanation.slowest[0].duration));
  return html + "</p></header>\n";
}

std::string caveats_html(const std::vector<std::string>& caveats) {
  if (caveats.empty()) return {};
  std::string html = "<ul>";
  for (const std::string& caveat : first_of(caveats, kMostCaveats))
    html += fmt::format("<li>{}</li>\n", escaped(caveat, kLongestSentence));
  if (caveats.size() > kMostCaveats)
    html += fmt::format("<li>And {} more.</li>\n", format_count(caveats.size() - kMostCaveats));
  return html + "</ul>\n";
}

// They are from several paths, and so need not be one chain. A machine is named after the last of its threads
// in a row.
std::string via_html(const std::vector<why::NamedThread>& via) {
  const auto shown = first_of(via, kMostVia);
  std::string html;
  for (size_t i = 0; i < shown.size(); ++i) {
    html += (i == 0 ? "" : ", ") + thread_label(shown[i]);
    if (i + 1 == shown.size() || shown[i + 1].machine != shown[i].machine)
      html += " on " + escaped(shown[i].machine, kLongestName);
  }
  return via.size() > kMostVia ? html + " and others" : html;
}

// What the culprit did, and under it what else is known.
std::string culprit_html(const why::Cause& cause) {
  const std::string clause = why::clause_of(cause);
  std::string html = fmt::format("<p>{}{}</p>", escaped(clause, kLongestSentence),
                                 cause.inferred ? R"( <span class="note">(inferred)</span>)" : "");
  const auto add_note = [&](std::string_view lead, const std::string& note) {
    if (!note.empty()) html += fmt::format(R"(<p class="note">{}{}</p>)", lead, note);
  };
  add_note("via ", cause.share >= kLeastShareForVia ? via_html(cause.via) : "");
  std::string functions;
  for (const why::FunctionTime& function : first_of(cause.functions, kMostFunctions)) {
    functions += fmt::format("{}<code>{}</code> {}", functions.empty() ? "" : ", ",
                             escaped(function.name, kLongestName), share_text(function.share));
  }
  // The first line has named a function that is all of it.
  const bool is_said =
      cause.functions.size() == 1 && clause.find(cause.functions[0].name) != std::string::npos;
  add_note("in ", is_said ? "" : functions);
  return html;
}

std::string cause_row(const why::Cause& cause, std::string_view kind, const std::string& culprit) {
  return fmt::format(
      R"(<tr class="k-{}"><td class="share">{}</td><td class="size"><div class="bar">)"
      R"(<span style="width:{:.1f}%"></span></div></td><td class="time">{}</td><td class="kind text">{}</td>)"
      R"(<td class="culprit">{}</td></tr>)"
      "\n",
      name_of(cause.kind), share_text(cause.share), 100 * std::clamp(cause.share, 0.0, 1.0),
      format_duration(cause.time), kind, culprit);
}

// `lead` is a sentence that lacks only their total time.
std::string causes_html(const std::vector<why::Cause>& causes, std::string_view lead) {
  if (causes.empty()) return {};
  std::string rows;
  Nanos listed{};
  double share = 0;
  for (const why::Cause& cause : first_of(causes, kMostCauses)) {
    rows += cause_row(cause, fmt::format("<i></i>{}", name_of(cause.kind)), culprit_html(cause));
    listed += cause.time;
    share += cause.share;
  }
  // The list may lack the smallest causes, but its shares are of all.
  const Nanos total = share > 0.01 ? std::chrono::round<Nanos>(listed / share) : listed;
  if (share < 0.99)
    rows +=
        cause_row({.time = total - listed, .share = 1 - share}, "", R"(<p class="note">smaller causes</p>)");
  return fmt::format(
      "<p class=\"note\">{}</p>\n<div class=\"scroll\"><table class=\"causes\">\n{}</table></div>\n",
      fmt::format("{} {}.", lead, format_duration(total)), rows);
}

std::string lead_of(const why::Explanation& explanation) {
  const std::string slowest =
      explanation.ranked == 1 ? "the slowest" : fmt::format("the {} slowest", explanation.ranked);
  const std::string_view average = explanation.ranked == 1 ? "" : ", on average";
  if (explanation.ranking == why::Ranking::kBeyondTypical)
    return fmt::format("What {} took beyond a typical one{}:", slowest, average);
  if (explanation.ranking == why::Ranking::kBeyondQuick)
    return fmt::format("Most are slow. What {} took beyond a quick one{}:", slowest, average);
  if (explanation.ranking == why::Ranking::kBeyondBaseline) {
    return fmt::format("The baseline had p50 {} and p99 {}. What {} took beyond it{}:",
                       format_duration(explanation.baseline_p50), format_duration(explanation.baseline_p99),
                       explanation.ranked == 0 ? "a typical one" : slowest, average);
  }
  if (explanation.latency.empty()) return "By total time, which is";
  return fmt::format("None stands out, so this is all that {} took{}:", slowest, average);
}

// SQL keeps its lines and its indentation.
std::string lines_html(std::string_view text) {
  std::string html;
  std::string piece;
  for (const char letter : shortened(text, kLongestValue)) {
    if (letter == '\n' || letter == '\t') {
      html += escaped(std::exchange(piece, "")) + letter;
    } else {
      piece += letter;
    }
  }
  return html + escaped(piece);
}

std::string arguments_html(const std::vector<why::Argument>& arguments) {
  if (arguments.empty()) return {};
  std::string html = "<dl>";
  for (const why::Argument& argument : first_of(arguments, kMostArguments)) {
    html += fmt::format("<div><dt>{}</dt><dd>{}</dd></div>", escaped(argument.name, kLongestName),
                        std::visit(Overloaded{[](const std::string& text) { return lines_html(text); },
                                              [](auto number) { return fmt::format("{}", number); }},
                                   argument.value));
  }
  if (arguments.size() > kMostArguments)
    html += fmt::format("<div><dt>and</dt><dd>{} more</dd></div>", arguments.size() - kMostArguments);
  return html + "</dl>\n";
}

std::string slowest_html(const why::Explanation& explanation) {
  std::string html;
  size_t rank = 0;
  for (const why::SlowSlice& slice : first_of(explanation.slowest, kSlicesShown)) {
    const std::string utc = utc_time(explanation, slice.start, 3);
    html += fmt::format(
        R"(<article id="slice-{0}" class="k-{1}"><h3><span class="rank">{0}</span> <b>{2}{3}</b> {4} )"
        R"(<span class="note">· {5}{6} into the trace{7}</span></h3>)"
        "\n{8}{9}</article>\n",
        ++rank, name_of(main_kind(slice)), slice.open ? "over " : "", format_duration(slice.duration),
        escaped(slice.name, kLongestPhrase), utc.empty() ? "" : fmt::format("<time>{} UTC</time> · ", utc),
        format_duration(slice.start - explanation.trace_start),
        slice.open ? " · still open when the trace ended" : "", arguments_html(slice.arguments),
        waterfall(slice));
  }
  if (explanation.slowest.size() > kSlicesShown) {
    html += fmt::format("<p class=\"note\">The other {} are in <code>hvtrace why --json</code>.</p>\n",
                        format_count(explanation.slowest.size() - kSlicesShown));
  }
  return html;
}

std::string devices_html(const why::Explanation& explanation) {
  std::string html;
  for (const why::DeviceAnswer& device : explanation.devices) {
    std::string rows;
    const auto add_row = [&](why::Kind kind, Nanos time, std::string_view what, const std::string& text) {
      rows += cause_row({.kind = kind, .time = time, .share = 1.0 * time / std::max(device.period, 1ns)},
                        fmt::format("<i></i>{}", what), "<p>" + escaped(text, kLongestValue) + "</p>");
    };
    for (const why::KernelTime& kernel : device.kernels)
      add_row(why::Kind::kDevice, kernel.total, "busy",
              fmt::format("{} of {}", format_count(kernel.count), kernel.name));
    for (const why::GapAnswer& gap : device.gaps) {
      add_row(gap.cause.kind, gap.duration, "idle",
              fmt::format("At {}, {}.", format_duration(gap.start - explanation.trace_start), gap.clause));
    }
    html += fmt::format(
        "<p class=\"note\">{}.</p>\n<div class=\"scroll\"><table class=\"causes\">\n{}</table></div>\n",
        escaped(why::summary_of(device), kLongestValue), rows);
  }
  return html;
}

}  // namespace

why::Kind main_kind(const why::SlowSlice& slice) {
  std::map<why::Kind, Nanos> times{{why::Kind::kUnknown, 0ns}};
  for (const why::Step& step : slice.path) times[step.kind] += step.duration;
  return std::max_element(times.begin(), times.end(), [](auto& a, auto& b) { return a.second < b.second; })
      ->first;
}

std::string thread_label(const why::NamedThread& thread) {
  const std::string name = escaped(thread.name, kLongestName);
  return thread.tid == kNoTid ? name : fmt::format("{} {}", name, raw(thread.tid));
}

std::string utc_time(const why::Explanation& explanation, Nanos time, int digits) {
  constexpr int64_t kSecond = Nanos{1s}.count();
  const Int128 wall =
      Int128{explanation.wall_clock_at_start.count()} + (time - explanation.trace_start).count();
  const auto seconds = static_cast<time_t>(wall / kSecond);
  std::tm parts{};
  if (explanation.wall_clock_at_start == 0ns || wall < 0 || ::gmtime_r(&seconds, &parts) == nullptr)
    return {};
  char text[32];
  std::strftime(text, sizeof text, "%F %T", &parts);
  if (digits == 0) return text;
  const std::string fraction = fmt::format("{:09}", static_cast<int64_t>(wall % kSecond));
  return fmt::format("{}.{}", text, fraction.substr(0, static_cast<size_t>(digits)));
}

std::string to_html(const why::Explanation& explanation, std::string_view title) {
  // Else it is about threads or vCPUs.
  const bool of_slices = !explanation.latency.empty();
  return html_page(
      shortened(title, kLongestPhrase) + ": hvtrace why", kWhyStyle,
      header_html(explanation, title) +
          html_section("caveats", "What limits this answer", caveats_html(explanation.caveats)) +
          html_section("latency", "Latency over time", latency_chart(explanation)) +
          html_section("causes", "Causes", causes_html(explanation.causes, lead_of(explanation))) +
          html_section("typical", "A typical slice",
                       of_slices ? causes_html(explanation.typical, "All that a median slice took:") : "") +
          html_section("slowest", of_slices ? "The slowest slices" : "Step by step",
                       slowest_html(explanation)) +
          html_section("devices", "Devices", devices_html(explanation)) +
          html_section("stacks", "Which code", flame_graph(explanation.stacks)));
}

}  // namespace hvtrace::analysis
