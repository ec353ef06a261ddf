// Viewers draw a thread as one stack of limited depth. This gives further rows to the slices that do not fit.
#pragma once

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "base/units.hpp"

namespace hvtrace {

// The rows of one thread or track. A span takes the first of a few rows in which it nests or follows, so the
// usual picture is compact. The other rows are in a heap by when they become free, so that a span's cost is
// logarithmic in how many overlap.
class Rows {
 public:
  // The output's own id of a row.
  enum class Id : uint64_t {};
  // Describes a new row in the output.
  using Add = std::function<Id()>;

  // The thread or track itself.
  static constexpr Id kOwn{0};
  // Perfetto loses the lengths of slices inside 255 others, and a row may have this many spans, as many
  // begins, and an instant.
  static constexpr size_t kDepth = 127;

  // Spans may come in any order, and take fewer rows in order of their starts.
  template <class AddRow>
  Id for_span(Nanos start, Nanos end, AddRow add) {
    return own_.take(start, end) ? kOwn : further_row(start, end, add);
  }
  // For a begin or an end that lies inside `depth` others, which are at least kDepth.
  Id at_depth(size_t depth, const Add& add);

  // How often a further row was tried for a span, for tests of how that grows.
  uint64_t tries() const { return tries_; }

 private:
  struct Row {
    // Adds the span if it fits.
    bool take(Nanos start, Nanos end);

    Id id{};
    Nanos last_start = -kNever;
    std::vector<Nanos> open_ends{};  // Of the last span and those around it, the innermost last.
  };

  Id further_row(Nanos start, Nanos end, const Add& add);

  Row own_;
  std::vector<Row> first_;  // The next few, and last the row that was taken from the heap or added latest.
  std::vector<std::pair<Nanos, Id>> others_;  // A heap, with the earliest to be free on top.
  std::vector<Id> deep_;
  uint64_t tries_ = 0;
};

}  // namespace hvtrace
