// The records that hvtrace adds to explain a gap or a repair.
#pragma once

#include "record/schema.hpp"

namespace hvtrace {

// No source may use it.
inline constexpr std::string_view kMarkerCategory = "hvtrace";

enum class Marker : uint8_t { kLost, kLate, kRetrograde, kStalled, kClockBreak, kAttach, kDetach };

// Indexed by Marker.
inline std::vector<Schema> marker_schemas() {
  const auto marker = [](const char* name, std::vector<Field> fields) {
    return Schema{std::string(kMarkerCategory), name, EventKind::kInstant, std::move(fields)};
  };
  const Field count{"count", FieldType::kUint};
  const Field cause{"cause", FieldType::kString};
  return {
      marker("lost", {count, cause}),
      marker("late", {count, {"newest", FieldType::kTime}}),
      marker("retrograde", {count, {"original", FieldType::kTime}}),
      marker("stalled", {cause}),
      marker("clock_break", {cause, {"gap", FieldType::kInt}}),
      marker("attach", {}),
      marker("detach", {cause}),
  };
}

inline bool is_marker(const Schema& schema) { return schema.category == kMarkerCategory; }

}  // namespace hvtrace
