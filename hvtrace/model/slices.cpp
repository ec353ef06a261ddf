#include "model/slices.hpp"

#include "base/text.hpp"

namespace hvtrace {

std::string turned_away_note(uint64_t slices) {
  return format_count(slices) +
         " of the slices have no duration here, since too many were open at once or overlapped without "
         "nesting; choose fewer by name or by time, or write them as spans";
}

}  // namespace hvtrace
