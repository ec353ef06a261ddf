// Perfetto and FXT have no time before 0, so a trace that starts earlier is moved.
#pragma once

#include "base/command_line.hpp"
#include "base/text.hpp"
#include "record/definitions.hpp"

namespace hvtrace {

// What to add to all times: whole seconds, so that they are still easy to compare. It warns if that is not 0.
inline Nanos shift_for(const TraceInfo& trace, const std::string& path) {
  const auto shift = std::chrono::ceil<std::chrono::seconds>(std::clamp(-trace.start, 0ns, kNever / 2));
  if (shift != 0s) {
    warn("the trace starts before time 0, which '" + path + "' cannot hold, so its times there are " +
         format_count(static_cast<uint64_t>(shift.count())) +
         " s later; `hvtrace merge` takes that off again");
  }
  return shift;
}

}  // namespace hvtrace
