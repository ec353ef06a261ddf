#include "analysis/html.hpp"

#include <fmt/core.h>
#include <utf8/unchecked.h>

#include "base/text.hpp"

namespace hvtrace::analysis {
namespace {

// The policy is a second guard: nothing loads or runs, whatever a name holds.
constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
)";

// A class `k-NAME` sets the colour of a kind of time. The colours are Okabe and Ito's and Tol's, which people
// who are colour-blind can tell apart; a word always stands beside them too.
constexpr std::string_view kSharedStyle = R"(
:root { color-scheme: light dark; --rule: #8884; --shade: #8881; --faint: #5f6670; }
@media (prefers-color-scheme: dark) { :root { --faint: #a4abb5; } }
* { box-sizing: border-box; print-color-adjust: exact; }
body { font: 14px/1.45 system-ui, sans-serif; max-width: 1280px; margin: 2em auto; padding: 0 1.5em;
  overflow-wrap: anywhere; font-variant-numeric: tabular-nums; }
h1 { font-size: 1.6em; line-height: 1.3; margin: 0 0 .2em; }
h2 { font-size: 1.15em; margin: 2em 0 .4em; break-after: avoid; }
h3 { font-size: 1em; font-weight: normal; margin: .8em 0 .2em; }
.note { color: var(--faint); margin: .2em 0; }
.axis { display: flex; justify-content: space-between; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; }
th, td { padding: .3em .6em; border-bottom: 1px solid var(--rule); text-align: right; white-space: nowrap; }
.text { text-align: left; max-width: 24em; overflow: hidden; text-overflow: ellipsis; }
.bar { display: flex; height: 1em; }
i { display: inline-block; width: .75em; height: .75em; margin-right: .4em; border-radius: 2px; }
i, .bar span { background: var(--k); }
svg { display: block; width: 100%; }
path { fill: var(--k); }
.k-running { --k: #009e73; } .k-cpu_wait { --k: #56b4e9; } .k-preempted { --k: #d55e00; }
.k-quota { --k: #a8327d; } .k-hypervisor { --k: #e69f00; } .k-disk { --k: #7a5fd0; }
.k-network { --k: #2a9fa8; } .k-memory { --k: #cc79a7; } .k-device { --k: #0072b2; }
.k-timer { --k: #999933; } .k-paused { --k: #8c6a4f; } .k-unknown { --k: #8a8a8a; } .k-idle { --k: #8884; }
)";

bool reorders_text(uint32_t point) {
  return (point >= 0x202a && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
}

}  // namespace

double percent(Nanos part, Nanos whole) {
  return whole > 0ns ? 100 * static_cast<double>(part.count()) / static_cast<double>(whole.count()) : 0;
}

std::string shortened(std::string_view bytes, size_t most) {
  std::string text = valid_utf8(bytes);
  size_t characters = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if ((text[at] & 0xc0) != 0x80 && ++characters > most) return text.substr(0, at) + "…";
  }
  return text;
}

std::string escaped(std::string_view bytes, size_t most) {
  const std::string text = printable(shortened(bytes, most));
  std::string html;
  for (auto next = text.begin(); next != text.end();) {
    const auto start = next;
    const uint32_t point = utf8::unchecked::next(next);
    if (point == '<' || point == '>' || point == '&' || point == '"' || point == '\'') {
      html += fmt::format("&#{};", point);
    } else if (reorders_text(point)) {
      html += fmt::format("\\u{:04x}", point);
    } else {
      html.append(start, next);
    }
  }
  return html;
}

std::string html_page(std::string_view title, std::string_view style, std::string_view body) {
  return fmt::format("{}<title>{}</title>\n<style>{}{}</style></head><body>\n{}</body></html>\n", kHead,
                     escaped(title), kSharedStyle, style, body);
}

std::string html_section(std::string_view id, std::string_view heading, std::string_view content) {
  if (content.empty()) return {};
  return fmt::format("<section id=\"{}\"><h2>{}</h2>\n{}</section>\n", id, heading, content);
}

}  // namespace hvtrace::analysis
