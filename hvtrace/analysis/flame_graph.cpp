#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "analysis/html.hpp"
#include "analysis/why_charts.hpp"
#include "base/text.hpp"

namespace hvtrace::analysis {
namespace {

// A deeper stack loses its middle, since its two ends tell most.
constexpr size_t kOuterFrames = 12;
constexpr size_t kInnerFrames = 24;
constexpr size_t kMostBoxes = 600;
constexpr double kLeastBoxPercent = 0.2;
// The machine and the program.
constexpr size_t kPlaceFrames = 2;
constexpr size_t kFlameColours = 4;

struct FlameBox {
  std::string_view name;
  size_t depth = 0;
  Nanos time{};
  Nanos left{};
  std::map<std::string_view, size_t> children{};
};

// The first box is the root, and a box comes after its parent.
std::vector<FlameBox> merge_stacks(const std::vector<why::StackTime>& stacks) {
  std::vector<FlameBox> boxes(1);
  for (const why::StackTime& stack : stacks) {
    std::vector<std::string_view> frames(stack.frames.begin(), stack.frames.end());
    if (frames.size() > kOuterFrames + kInnerFrames + 1) {
      frames.erase(frames.begin() + kOuterFrames + 1, frames.end() - kInnerFrames);
      frames[kOuterFrames] = "…";
    }
    boxes.front().time += stack.time;
    size_t box = 0;
    for (const std::string_view frame : frames) {
      const size_t child = boxes[box].children.try_emplace(frame, boxes.size()).first->second;
      if (child == boxes.size()) boxes.push_back({frame, boxes[box].depth + 1});
      box = child;
      boxes[box].time += stack.time;
    }
  }
  for (const FlameBox& box : boxes) {
    Nanos left = box.left;
    for (const auto& [name, child] : box.children)
      boxes[child].left = std::exchange(left, left + boxes[child].time);
  }
  return boxes;
}

}  // namespace

std::string flame_graph(const std::vector<why::StackTime>& stacks) {
  std::vector<FlameBox> boxes = merge_stacks(stacks);
  const Nanos total = boxes.front().time;
  boxes.erase(boxes.begin());
  std::erase_if(boxes, [&](const FlameBox& box) { return percent(box.time, total) < kLeastBoxPercent; });
  if (boxes.empty()) return {};
  // The widest stay. The sort is stable, so no box stays without its parent.
  std::stable_sort(boxes.begin(), boxes.end(),
                   [](const FlameBox& a, const FlameBox& b) { return a.time > b.time; });
  boxes.resize(std::min(boxes.size(), kMostBoxes));

  std::string html;
  size_t height = 0;
  for (const FlameBox& box : boxes) {
    height = std::max(height, box.depth);
    const std::string colour =
        box.depth <= kPlaceFrames
            ? "place"
            : fmt::format("f{}", std::hash<std::string_view>{}(box.name) % kFlameColours);
    html += fmt::format(
        R"html(<div class="{0}" style="left:{1:.2f}%;width:{2:.2f}%;--row:{3}" title="{4}: {5} ({2:.1f}%)">{4}</div>)html"
        "\n",
        colour, percent(box.left, total), percent(box.time, total), box.depth - 1,
        escaped(box.name, kLongestName), format_duration(box.time));
  }
  return fmt::format(
      "<p class=\"note\">Where the threads on those paths ran or slept, over {} in all. A function stands on "
      "its caller, and its width is its time.</p>\n<div class=\"flame\" style=\"--rows:{}\">\n{}</div>\n",
      format_duration(total), height, html);
}

}  // namespace hvtrace::analysis
