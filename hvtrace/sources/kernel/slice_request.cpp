#include "sources/kernel/slice_request.hpp"

#include <algorithm>

#include "model/slices.hpp"
#include "query/slice_spec.hpp"
#include "sources/kernel/probe_spec.hpp"

namespace hvtrace {
namespace {

bool wants_stacks_of(const std::vector<std::string>& stacks, const query::SliceSpec& slice) {
  return std::any_of(stacks.begin(), stacks.end(), [&](const std::string& text) {
    const Pattern pattern(text);
    return !pattern.excludes && pattern.matches(std::string(kSliceCategory), slice.name);
  });
}

}  // namespace

void check_slice(const std::string& text) {
  for (const query::SliceSpec::Probe& probe : query::parse_slice(text).probes) {
    // The first has the clearer messages.
    parse_probe(probe.written);
    parse_probe(probe.text);
  }
}

wire::Start without_slices(wire::Start request) {
  if (request.slices.empty()) return request;
  std::vector<std::string> of_kernel;
  std::vector<std::string> of_any;
  for (const query::SliceSpec& slice : query::parse_slices(std::exchange(request.slices, {}))) {
    const bool own_events = slice.form != query::SliceSpec::Form::kEvents;
    for (const query::SliceSpec::Probe& probe : slice.probes) request.probes.push_back(probe.text);
    for (const auto* edge : {&slice.begin, &slice.end}) {
      for (const Pattern& event : edge->events) {
        if (slice.probes.empty()) (own_events ? of_kernel : of_any).push_back(event.text);
      }
    }
    for (const std::string_view event : {kThreadExitEvent, kThreadExecEvent}) {
      if (own_events) of_kernel.push_back(slice.machine + "/" + std::string(event));
    }
    if (!wants_stacks_of(request.stacks, slice)) continue;
    for (const Pattern& event : slice.begin.events) request.stacks.push_back(event.text);
  }
  // The slices' events are in lists of their own, which the user's exclusions do not reach.
  std::vector<std::string>& patterns = request.patterns;
  const char* const as_asked = request.kernel ? EventFilter::kOr : EventFilter::kOrPrograms;
  if (patterns.empty()) patterns.emplace_back("default");
  patterns.insert(patterns.begin(), as_asked);
  patterns.emplace_back(as_asked);
  patterns.insert(patterns.end(), of_any.begin(), of_any.end());
  patterns.emplace_back(EventFilter::kOr);
  patterns.insert(patterns.end(), of_kernel.begin(), of_kernel.end());
  request.kernel |= !of_kernel.empty();
  // The condition is about the slices, and their events would fail it.
  request.where.clear();
  return request;
}

}  // namespace hvtrace
