// The pictures on the page of `why`, as HTML. Each is empty if it has nothing to show. Their style is in
// why_page.cpp.
#pragma once

#include "why/explanation.hpp"

namespace hvtrace::analysis {

// The slowest slices that get a mark and a waterfall.
inline constexpr size_t kSlicesShown = 20;
// In characters: of a machine, a thread or a function, and of a phrase that holds a few of those.
inline constexpr size_t kLongestName = 80;
inline constexpr size_t kLongestPhrase = 240;

// Each mark links to the element `slice-N`, where the slowest is 1.
std::string latency_chart(const why::Explanation& explanation);
std::string waterfall(const why::SlowSlice& slice);
std::string flame_graph(const std::vector<why::StackTime>& stacks);

// The kind that takes most of the slice's path.
why::Kind main_kind(const why::SlowSlice& slice);
// "postgres 812", as HTML.
std::string thread_label(const why::NamedThread& thread);
// "2026-03-04 10:32:07.250", with so many digits of the second. Empty if the trace has no wall clock.
std::string utc_time(const why::Explanation& explanation, Nanos time, int digits);

}  // namespace hvtrace::analysis
