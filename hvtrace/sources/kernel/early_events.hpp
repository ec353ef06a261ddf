// The events that a kernel recorded, on `trace_event=`, before any program ran.
#pragma once

#include "sources/reporter.hpp"

namespace hvtrace {

// Reports them as a source of their own, whole, and turns that recording off. Does nothing if there is none.
// It is the one use of tracefs's top level, and only a booting guest's agent makes it. Throws Error.
void report_early_events(LocalSourceId id, const Reporter& report);

}  // namespace hvtrace
