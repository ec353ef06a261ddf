#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "analysis/html.hpp"
#include "analysis/why_charts.hpp"
#include "base/text.hpp"

namespace hvtrace::analysis {
namespace {

constexpr int kTimeLabels = 5;

// Slices differ by orders of magnitude, so their axis is logarithmic. It spans whole powers of ten.
class DurationAxis {
 public:
  DurationAxis(Nanos shortest, Nanos longest)
      : lowest_(static_cast<int>(std::floor(power_of(shortest)))),
        highest_(std::max(lowest_ + 1, static_cast<int>(std::ceil(power_of(longest))))) {}

  // In percent from the top.
  double place(Nanos duration) const { return 100 * (highest_ - power_of(duration)) / (highest_ - lowest_); }

  std::string grid() const {
    constexpr std::string_view kUnits[] = {"ns", "µs", "ms", "s"};
    std::string html;
    for (int power = lowest_; power <= highest_; ++power) {
      const int unit = std::min(power / 3, 3);
      html += fmt::format(R"(<div class="grid" style="top:{:.1f}%"><span>{:g} {}</span></div>)",
                          100.0 * (highest_ - power) / (highest_ - lowest_), std::pow(10, power - 3 * unit),
                          kUnits[unit]);
    }
    return html;
  }

 private:
  static double power_of(Nanos duration) {
    return std::log10(static_cast<double>(std::max(duration, 1ns).count()));
  }

  int lowest_;
  int highest_;
};

std::string time_labels(const why::Explanation& explanation, Nanos from, Nanos length) {
  constexpr size_t kDateLength = sizeof "2026-03-04";
  const Nanos step = length / (kTimeLabels - 1);
  const int digits = step >= 10s ? 0 : step >= 1s ? 1 : step >= 10ms ? 3 : 6;
  std::string html = R"(<div class="times note">)";
  for (int label = 0; label < kTimeLabels; ++label) {
    const Nanos time = from + label * step;
    const std::string utc = utc_time(explanation, time, digits);
    html +=
        fmt::format("<span>{}</span>", utc.empty() ? format_duration(time - explanation.trace_start)
                                                   : utc.substr(kDateLength) + (label == 0 ? " UTC" : ""));
  }
  return html + "</div>\n";
}

}  // namespace

std::string latency_chart(const why::Explanation& explanation) {
  if (explanation.latency.empty() || explanation.slices < 2) return {};
  const auto marked =
      std::span(explanation.slowest).first(std::min(explanation.slowest.size(), kSlicesShown));
  // The chart covers the time in which slices began, and the marked ones to their ends.
  Nanos from = explanation.latency.front().start;
  Nanos to = explanation.latency.back().start + explanation.bucket_width;
  Nanos shortest = explanation.p50;
  Nanos longest = explanation.p50;
  for (const why::LatencyBucket& bucket : explanation.latency) {
    shortest = std::min(shortest, bucket.mean);
    longest = std::max(longest, bucket.longest);
  }
  for (const why::SlowSlice& slice : marked) {
    from = std::min(from, slice.start);
    to = std::max(to, slice.start + slice.duration);
    shortest = std::min(shortest, slice.duration);
    longest = std::max(longest, slice.duration);
  }
  const DurationAxis axis(shortest, longest);

  std::string means;
  std::string ranges;
  bool pooled = false;
  for (const why::LatencyBucket& bucket : explanation.latency) {
    const std::string point =
        fmt::format("M{:.1f} {:.1f}", percent(bucket.start + explanation.bucket_width / 2 - from, to - from),
                    axis.place(bucket.mean));
    means += point + "h0";
    if (bucket.longest > bucket.mean) ranges += fmt::format("{}V{:.1f}", point, axis.place(bucket.longest));
    pooled |= bucket.count > 1;
  }
  std::string html = fmt::format(
      R"(<div class="plot">{}<svg role="img" aria-label="The slices' durations over time" )"
      R"(viewBox="0 0 100 100" preserveAspectRatio="none"><path class="ranges" d="{}"/>)"
      R"(<path class="means" d="{}"/></svg><div class="median" style="top:{:.1f}%"><span>p50</span></div>)",
      axis.grid(), ranges, means, axis.place(explanation.p50));
  for (const why::SlowSlice& slice : marked) {
    html += fmt::format(R"(<div class="lasts k-{}" style="left:{:.1f}%;top:{:.1f}%;width:{:.1f}%"></div>)",
                        name_of(main_kind(slice)), percent(slice.start - from, to - from),
                        axis.place(slice.duration), percent(slice.duration, to - from));
  }
  // The slowest goes last, and so on top.
  for (size_t rank = marked.size(); rank > 0; --rank) {
    const why::SlowSlice& slice = marked[rank - 1];
    html += fmt::format(
        R"(<a class="rank k-{0}" href="#slice-{1}" style="left:{2:.1f}%;top:{3:.1f}%" title="{4}: {0}">{1}</a>)",
        name_of(main_kind(slice)), rank, percent(slice.start - from, to - from), axis.place(slice.duration),
        format_duration(slice.duration));
  }
  const std::string dots = pooled ? fmt::format(
                                        "A dot is the mean of the slices that began within {}, and "
                                        "its line reaches the longest of them.",
                                        format_duration(explanation.bucket_width))
                                  : "A dot is one slice.";
  return fmt::format("{}</div>\n{}<p class=\"note\">{}{}</p>\n", html,
                     time_labels(explanation, from, to - from), dots,
                     marked.empty() ? "" : " The numbered ones are shown below.");
}

}  // namespace hvtrace::analysis
