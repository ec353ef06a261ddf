// The stretch of a trace that a reader asks for.
#pragma once

#include "base/units.hpp"

namespace hvtrace {

// Events with from <= time <= to, on the trace's clock.
struct Window {
  Nanos from = -kNever;
  Nanos to = kNever;
  // Also gives what began earlier and still goes on at `from`: slices, spans and running threads.
  bool with_context = false;
  // Of those spans, gives only the ones that are on a queue or have a field for a flow.
  bool linked_spans_only = false;
};

}  // namespace hvtrace
