#include <fmt/chrono.h>
#include <fmt/core.h>

#include <algorithm>
#include <list>
#include <span>

#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "why/print.hpp"

namespace hvtrace::why {
namespace {

// Of the slowest slice, a line needs this part of its time.
constexpr int kLeastPartForLine = 50;
constexpr size_t kLongestArgument = 100;

// The slowest slice's steps, summed by the threads that wait and by what the last one does.
struct Line {
  NamedThread thread;
  std::string action;
  Nanos time{};
  std::list<Line> inner{};
};

std::string label_of(const NamedThread& thread) {
  return thread.tid == kNoTid ? "" : fmt::format("{} {}", thread.name, raw(thread.tid));
}

Line& line_in(std::list<Line>& lines, const NamedThread& thread, const std::string& action) {
  const auto found = std::find_if(lines.begin(), lines.end(), [&](const Line& line) {
    return line.thread == thread && line.action == action;
  });
  return found != lines.end() ? *found : lines.emplace_back(Line{thread, action});
}

std::list<Line> outline(const SlowSlice& slice) {
  std::list<Line> top;
  for (const Step& step : slice.path) {
    std::list<Line>* level = &top;
    for (size_t depth = 0; depth < step.via.size(); ++depth) {
      const NamedThread& next = depth + 1 < step.via.size() ? step.via[depth + 1] : step.thread;
      const std::string where = next.machine == step.via[depth].machine ? "" : " on " + next.machine;
      Line& waiting = line_in(*level, step.via[depth], "waits for " + label_of(next) + where);
      waiting.time += step.duration;
      level = &waiting.inner;
    }
    line_in(*level, step.thread, step.action).time += step.duration;
  }
  return top;
}

void add_rows(const std::list<Line>& lines, size_t depth, Nanos least,
              std::vector<std::array<std::string, 4>>& rows) {
  for (const Line& line : lines) {
    if (line.time < least) continue;
    rows.push_back({printable(line.thread.machine),
                    std::string(2 * depth, ' ') + printable(label_of(line.thread)), printable(line.action),
                    format_duration(line.time)});
    add_rows(line.inner, depth + 1, least, rows);
  }
}

std::string text_of(const Argument& argument) {
  const auto quoted = [](const std::string& value) {
    size_t length = std::min(value.size(), kLongestArgument);
    while (length < value.size() && length > 0 && (value[length] & 0xc0) == 0x80) --length;
    std::string text = "\"";
    append_escaped(text, std::string_view(value).substr(0, length));
    return text + (length < value.size() ? "...\"" : "\"");
  };
  return printable(argument.name) + "=" +
         std::visit(Overloaded{quoted, [](auto number) { return fmt::format("{}", number); }},
                    argument.value);
}

std::string text_of(const SlowSlice& slice, const Explanation& answer) {
  std::string text =
      fmt::format("{}: {}{} at {}", answer.latency.empty() ? printable(slice.name) : "The slowest",
                  format_duration(slice.duration), slice.open ? " so far," : "",
                  format_duration(slice.start - answer.trace_start));
  for (const Argument& argument : slice.arguments) text += ", " + text_of(argument);
  text += "\n";
  std::vector<std::array<std::string, 4>> rows;
  add_rows(outline(slice), 0, slice.duration / kLeastPartForLine, rows);
  std::array<size_t, 4> widths{};
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths.at(i) = std::max(widths.at(i), row.at(i).size());
  }
  for (const auto& row : rows) {
    text += fmt::format("  {:{}}  {:{}}  {:{}}  {:>{}}\n", row[0], widths[0], row[1], widths[1], row[2],
                        widths[2], row[3], widths[3]);
  }
  return text;
}

std::string text_of(const std::vector<Cause>& causes) {
  std::string text;
  for (const Cause& cause : causes) {
    text += fmt::format("  {:3.0f}%  {:>8}  {:10}  {}\n", 100 * cause.share, format_duration(cause.time),
                        name_of(cause.kind), printable(clause_of(cause)));
    if (&cause != &causes.front()) continue;
    for (const FunctionTime& function : cause.functions) {
      text += fmt::format("{:30}{:3.0f}% {}\n", "", 100 * function.share, printable(function.name));
    }
  }
  return text;
}

std::string heading_of(const Explanation& answer) {
  if (answer.causes.empty()) return "";
  // The smallest causes are not listed, but they are a part of the whole.
  const auto time =
      std::chrono::duration_cast<Nanos>(answer.causes.front().time / answer.causes.front().share);
  const std::string which = answer.ranked == 1 ? "The slowest" : fmt::format("The {} slowest", answer.ranked);
  const std::string took = fmt::format("took {} longer", format_duration(time));
  if (answer.ranking == Ranking::kBeyondBaseline) {
    return fmt::format("{} {} than in the baseline, which had p50 {} and p99 {}:\n",
                       answer.ranked == 0 ? "A typical one" : which, took,
                       format_duration(answer.baseline_p50), format_duration(answer.baseline_p99));
  }
  const std::string_view average = answer.ranked > 1 ? ", on average" : "";
  if (answer.ranking == Ranking::kBeyondTypical)
    return fmt::format("{} {} than a typical one{}:\n", which, took, average);
  if (answer.ranking == Ranking::kBeyondQuick)
    return fmt::format("Most are slow. {} {} than a quick one{}:\n", which, took, average);
  if (answer.latency.empty()) return "By total time:\n";
  return fmt::format("None stands out, so this is by total time. {} took:\n", which);
}

std::string text_of(const DeviceAnswer& device, const Explanation& answer) {
  constexpr size_t kKernelsShown = 3;
  std::string text = "\n" + printable(summary_of(device)) + ".\n";
  for (const KernelTime& kernel :
       std::span(device.kernels).first(std::min(device.kernels.size(), kKernelsShown))) {
    text += fmt::format("  {:>8}  in {} of {}\n", format_duration(kernel.total), format_count(kernel.count),
                        printable(kernel.name));
  }
  for (const GapAnswer& gap : device.gaps) {
    text += fmt::format("  {:>8}  at {}, {}\n", format_duration(gap.duration),
                        format_duration(gap.start - answer.trace_start),
                        printable("it" + gap.clause.substr(device.name.size())));
  }
  return text;
}

}  // namespace

std::string summary_of(const DeviceAnswer& device) {
  std::string text =
      fmt::format("{} on {}: {} command{}, busy {:.0f}% of {}", device.name, device.machine,
                  format_count(device.commands), device.commands == 1 ? "" : "s",
                  100.0 * device.busy / std::max(device.period, 1ns), format_duration(device.period));
  if (device.queued_p99 == 0ns) return text;
  return text + fmt::format(", queued p50 {} and p99 {}", format_duration(device.queued_p50),
                            format_duration(device.queued_p99));
}

std::string to_text(const Explanation& answer) {
  std::string text = printable(answer.verdict) + "\n";
  for (const std::string& caveat : answer.caveats) text += "  ! " + printable(caveat) + "\n";
  if (answer.slowest.empty()) return text;

  const bool of_slices = !answer.latency.empty();
  text +=
      "\n" +
      (of_slices ? format_count(answer.slices) + " of " : format_duration(answer.to - answer.from) + " of ") +
      printable(answer.subject);
  if (answer.wall_clock_at_start != 0ns) {
    const auto seconds = std::chrono::floor<std::chrono::seconds>(answer.wall_clock_at_start +
                                                                  (answer.from - answer.trace_start));
    text += fmt::format(", {:%F %T} UTC", fmt::gmtime(static_cast<std::time_t>(seconds.count())));
  }
  if (of_slices)
    text += fmt::format(": p50 {}, p99 {}", format_duration(answer.p50), format_duration(answer.p99));
  text += ".\n" + heading_of(answer) + text_of(answer.causes);
  if (of_slices) text += "A typical one:\n" + text_of(answer.typical);
  text += "\n" + text_of(answer.slowest.front(), answer);
  for (const DeviceAnswer& device : answer.devices) text += text_of(device, answer);
  return text;
}

}  // namespace hvtrace::why
