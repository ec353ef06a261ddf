// What a firmware says of itself in its region.
#pragma once

#include <hvtrace/source.h>

#include <optional>
#include <vector>

#include "region.hpp"

namespace hvtrace::dsp {

// A private copy, checked: the text and the ring lie within the mapped region.
struct Description {
  // Nothing while no firmware has set the region up. Throws Error if what is there cannot be used.
  static std::optional<Description> read(Region& region);

  bool operator==(const Description&) const = default;

  uint32_t rate_hz = 0;
  uint32_t clock_bits = 0;
  uint32_t max_drift_ppm = 0;
  uint32_t text_words = 0;
  uint32_t ring_words = 0;
  std::string name{};
  std::vector<std::string> events{};
};

struct EventType {
  // From one of Description::events. `event` is null if the line is invalid.
  static EventType define(hvt_source* source, const std::string& line);

  const hvt_event* event = nullptr;
  std::vector<hvt_type> fields{};
};

}  // namespace hvtrace::dsp
