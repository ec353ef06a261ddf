// Traces of shapes that tempt a command to take more than its share of time or memory.
#pragma once

#include <cstdint>
#include <string>

namespace hvtrace::test {

// Each says what a trace of size N holds. All have exactly N slices, as `agg` counts them.
enum class Awkward : uint8_t {
  kLongSpans,    // Deferred spans. One in 10,000 lasts the whole trace, and is written among the others.
  kScattered,    // Deferred spans, written in no order.
  kOverlapping,  // Spans that all overlap, and none of which nests.
  kNestedSpans,  // Spans, each inside the one before.
  kDeep,         // Begins, and then their ends.
  kUnmatched,    // Begins of one name and ends of another, in turn.
  kCrossed,      // Begins of 100 names, then their ends in the same order, and so on.
  kSources,      // Programs, each of which has one slice and has lost a record.
  kThreads,      // Named threads, each with one slice. Every other one never ends.
  kNames,        // Spans, each of a name of its own.
};

// Records are this many nanoseconds apart.
inline constexpr int64_t kAwkwardStep = 100;

// The size must be a multiple of 100.
void write_awkward(const std::string& path, Awkward shape, uint64_t size);

}  // namespace hvtrace::test
