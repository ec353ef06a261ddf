// The steps of `why`, for an export that shows them.
#pragma once

#include <algorithm>

#include "export/perfetto_options.hpp"
#include "why/explanation.hpp"

namespace hvtrace::cli {

// Leaves out a slice of which nothing is known.
inline std::vector<ExplainedSlice> explained_in(const why::Explanation& explanation) {
  const auto describe = [](const why::NamedThread& thread) {
    return thread.name + (thread.tid != kNoTid ? " " + std::to_string(raw(thread.tid)) : "") + " on " +
           thread.machine;
  };
  std::vector<ExplainedSlice> slices;
  for (const why::SlowSlice& slow : explanation.slowest) {
    const auto is_known = [](const why::Step& step) { return step.kind != why::Kind::kUnknown; };
    if (std::none_of(slow.path.begin(), slow.path.end(), is_known)) continue;
    ExplainedSlice& slice =
        slices.emplace_back(ExplainedSlice{slow.name, describe(slow.thread), slow.start, slow.duration, {}});
    for (const why::Step& step : slow.path) {
      slice.steps.push_back({step.start, step.duration, std::string(name_of(step.kind)), step.culprit,
                             describe(step.thread) + " " + step.action});
    }
  }
  return slices;
}

}  // namespace hvtrace::cli
