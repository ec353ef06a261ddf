// What programs write to the kernel's trace_marker file, in the forms that Android's atrace made common.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/units.hpp"

namespace hvtrace {

// The event that carries such text, in its field `buf`.
inline constexpr std::string_view kPrintEvent = "ftrace:print";
// Of the slices, instants and counters that `merge` makes of it.
inline constexpr std::string_view kTraceMarkerCategory = "atrace";

//   B|pid|name    E, E|pid    I|pid|name    C|pid|name|value    S|pid|name|cookie    F|pid|name|cookie
struct TraceMarker {
  enum class Phase : char {
    kBegin = 'B',
    kEnd = 'E',
    kInstant = 'I',
    kCounter = 'C',
    kAsyncBegin = 'S',
    kAsyncEnd = 'F',
  };

  // Empty for any other text.
  static std::optional<TraceMarker> parse(std::string_view text);

  Phase phase;
  Pid pid = kNoPid;
  std::string_view name{};
  std::string_view number{};  // The value, or the cookie that pairs a begin with its end.
};

}  // namespace hvtrace
