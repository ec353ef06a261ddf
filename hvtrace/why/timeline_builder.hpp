// Reads one window of a trace through the model's trackers.
#pragma once

#include "why/census.hpp"
#include "why/timeline.hpp"

namespace hvtrace::why {

// `subjects` are the slices whose flows are followed to device commands. Null ones are passed over.
Timeline read_timeline(const Trace& trace, const Overview& overview, Period window,
                       std::span<const Subject* const> subjects);

}  // namespace hvtrace::why
