#pragma once

#include <algorithm>

#include "base/units.hpp"

namespace hvtrace {

// A converted time. The true one lies in [earliest, latest]; `time` is the best guess.
struct Estimate {
  Nanos time;
  Nanos earliest;
  Nanos latest;

  static constexpr Estimate exactly(Nanos time) { return {time, time, time}; }
  constexpr Nanos error() const { return std::max(time - earliest, latest - time); }
};

// Converts a time that is itself uncertain through a map that never decreases.
template <class Convert>
Estimate chain(const Estimate& inner, Convert convert) {
  if (inner.earliest == inner.latest) return convert(inner.time);
  return {convert(inner.time).time, convert(inner.earliest).earliest, convert(inner.latest).latest};
}

}  // namespace hvtrace
