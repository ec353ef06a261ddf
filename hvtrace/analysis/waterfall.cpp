#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "analysis/html.hpp"
#include "analysis/why_charts.hpp"
#include "base/text.hpp"

namespace hvtrace::analysis {
namespace {

constexpr size_t kMostRows = 16;
// A row with less of its slice than this is not worth its line.
constexpr double kLeastRowPercent = 1;
// Of a longer chain of waits, the first ones and the last thread are shown.
constexpr size_t kMostWaits = 8;
// A track is drawn in so many columns, each filled to one of so many heights.
constexpr size_t kTrackColumns = 400;
constexpr int kTrackLevels = 4;
constexpr std::string_view kInferredMark = "<sup>*</sup>";

// A path's steps as a tree of rows. Steps of one thread, kind and culprit that were reached by the same waits
// share a row, and each of those waits is a row above them. So a row's steps include those of its children.
class Waterfall {
 public:
  explicit Waterfall(const why::SlowSlice& slice) : slice_(slice), rows_(1) {
    for (const why::Step& step : slice.path) add(step);
    choose_rows();
  }

  std::string html() const {
    std::string html = fmt::format(
        R"(<div class="scroll"><table class="fall"><thead><tr><th class="text">machine</th>)"
        R"(<th class="text">thread</th><th class="text">does</th><th class="text">kind</th><th>steps</th><th>time</th>)"
        R"(<th><div class="axis"><span>0</span><span>{}</span><span>{}</span></div></th></tr></thead><tbody>)"
        "\n",
        format_duration(slice_.duration / 2), format_duration(slice_.duration));
    Row rest;
    append_children(html, rows_.front(), 0, rest);
    if (!rest.steps.empty()) {
      html += fmt::format(
          R"(<tr class="k-unknown note"><td></td><td></td><td class="does">all else</td><td></td>{})",
          time_cells(rest));
    }
    html += "</tbody></table></div>\n";
    return html.find(kInferredMark) == std::string::npos
               ? html
               : fmt::format("{}<p class=\"note\">{} inferred from times and wake-ups</p>\n", html,
                             kInferredMark);
  }

 private:
  struct Row {
    const why::NamedThread* thread = nullptr;
    const why::NamedThread* waits_for = nullptr;  // Null in a row of the thread's own steps.
    std::vector<const why::Step*> steps{};
    Nanos time{};
    std::vector<size_t> children{};  // In the order of their first steps.
    bool shown = false;
  };

  static std::string key_of(const why::NamedThread& thread) {
    return fmt::format("{} {} {}", raw(thread.tid), thread.machine.size(), thread.machine + thread.name);
  }

  size_t add_to_row(size_t parent, const std::string& key, const Row& fresh, const why::Step& step) {
    const auto [found, is_new] = by_key_.try_emplace({parent, key}, rows_.size());
    if (is_new) {
      rows_[parent].children.push_back(rows_.size());
      rows_.push_back(fresh);
    }
    rows_[found->second].steps.push_back(&step);
    rows_[found->second].time += step.duration;
    return found->second;
  }

  void add(const why::Step& step) {
    size_t row = 0;
    const size_t waits = std::min(step.via.size(), kMostWaits);
    for (size_t at = 0; at < waits; ++at) {
      const why::NamedThread& next = at + 1 < waits ? step.via[at + 1] : step.thread;
      row = add_to_row(row, key_of(step.via[at]) + " waits " + key_of(next), {&step.via[at], &next}, step);
    }
    // The action of a wait for a CPU names its holder, so two such rows would read alike.
    const bool wants_cpu = step.kind == why::Kind::kCpuWait || step.kind == why::Kind::kPreempted;
    add_to_row(row,
               fmt::format("{} {} {}", key_of(step.thread), name_of(step.kind),
                           wants_cpu ? step.action : step.culprit),
               {&step.thread}, step);
  }

  // The longest. A row is no longer than its parent and was made after it, so the parent is chosen first.
  void choose_rows() {
    std::vector<Row*> order;
    for (size_t row = 1; row < rows_.size(); ++row) order.push_back(&rows_[row]);
    std::stable_sort(order.begin(), order.end(),
                     [](const Row* a, const Row* b) { return a->time > b->time; });
    order.resize(std::min(order.size(), kMostRows));
    for (Row* row : order) row->shown = percent(row->time, slice_.duration) >= kLeastRowPercent;
    // A wait with no row under it would be counted again among the rest.
    for (auto row = rows_.rbegin(); row != rows_.rend(); ++row) {
      const auto is_shown = [&](size_t child) { return rows_[child].shown; };
      if (row->waits_for != nullptr)
        row->shown = std::any_of(row->children.begin(), row->children.end(), is_shown);
    }
  }

  // The steps of the rows that are not shown go to `rest`.
  void append_children(std::string& html, const Row& parent, size_t depth, Row& rest) const {
    for (const size_t child : parent.children) {
      const Row& row = rows_[child];
      if (!row.shown) {
        rest.steps.insert(rest.steps.end(), row.steps.begin(), row.steps.end());
        rest.time += row.time;
        continue;
      }
      const std::string_view kind = name_of(row.steps.front()->kind);
      const bool waits = row.waits_for != nullptr;
      html += fmt::format(
          R"(<tr class="{}"><td class="text">{}</td><td class="text" style="padding-left:{:.1f}em">{}</td>)"
          R"(<td class="does">{}</td><td class="text">{}</td>{})",
          waits ? "k-idle note" : fmt::format("k-{}", kind), escaped(row.thread->machine, kLongestName),
          0.6 + 0.9 * static_cast<double>(depth), thread_label(*row.thread),
          waits ? "waits for " + thread_label(*row.waits_for) : action_of(row),
          waits ? "" : fmt::format("<i></i>{}", kind), time_cells(row));
      append_children(html, row, depth + 1, rest);
    }
  }

  // What the longest of the row's steps does.
  static std::string action_of(const Row& row) {
    const why::Step* longest = row.steps.front();
    bool alike = true;
    bool inferred = false;
    for (const why::Step* step : row.steps) {
      if (step->duration > longest->duration) longest = step;
      alike &= step->action == row.steps.front()->action;
      inferred |= step->inferred;
    }
    return fmt::format(R"(<span title="{}">{}</span>{}{})", escaped(longest->culprit, kLongestPhrase),
                       escaped(longest->action.empty() ? longest->culprit : longest->action, kLongestPhrase),
                       alike ? "" : ", etc.", inferred ? kInferredMark : "");
  }

  // How much of each column the row's steps cover, from 0 to 1.
  std::array<double, kTrackColumns> coverage_of(const Row& row) const {
    const auto place = [&](Nanos time) {
      return std::clamp(percent(time - slice_.start, slice_.duration) / 100, 0.0, 1.0) * kTrackColumns;
    };
    std::array<double, kTrackColumns> coverage{};
    for (const why::Step* step : row.steps) {
      const double end = place(step->start + step->duration);
      for (double at = place(step->start); at < end; at = std::floor(at) + 1) {
        coverage[static_cast<size_t>(at)] += std::min(end, std::floor(at) + 1) - at;
      }
    }
    return coverage;
  }

  // Steps too short to be seen make a lower bar, so that many of them do not look like one long step.
  std::string time_cells(const Row& row) const {
    const auto coverage = coverage_of(row);
    const auto level = [&](size_t column) {
      const auto nearest = static_cast<int>(std::lround(coverage[column] * kTrackLevels));
      return coverage[column] > 0 ? std::clamp(nearest, 1, kTrackLevels) : 0;
    };
    std::string shapes;
    for (size_t first = 0, end = 0; first < kTrackColumns; first = end) {
      while (end < kTrackColumns && level(end) == level(first)) ++end;
      if (level(first) == 0) continue;
      shapes += fmt::format("M{0} {1}v-{2}H{3}V{1}z", first, kTrackLevels, level(first), end);
    }
    return fmt::format(
        R"(<td class="note">{}</td><td>{}</td><td class="track"><svg viewBox="0 0 {} {}" preserveAspectRatio="none">)"
        R"(<path d="{}"/></svg></td></tr>)"
        "\n",
        format_count(row.steps.size()), format_duration(row.time), kTrackColumns, kTrackLevels, shapes);
  }

  const why::SlowSlice& slice_;
  std::vector<Row> rows_;                                    // The first is the root, which is not drawn.
  std::map<std::pair<size_t, std::string>, size_t> by_key_;  // By parent.
};

}  // namespace

std::string waterfall(const why::SlowSlice& slice) {
  return slice.path.empty() ? "" : Waterfall(slice).html();
}

}  // namespace hvtrace::analysis
