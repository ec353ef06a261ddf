// The ways in which logs write a time.
#pragma once

#include <optional>
#include <string_view>

#include "clock/clock_spec.hpp"

namespace hvtrace::textlog {

struct Timestamp {
  Ticks ticks{};
  // What the last printed digit is worth, in ticks: the clock read less than `ticks + step`.
  uint64_t step = 1;
  bool counted = false;  // It was a whole number, whose unit only the user knows.
};

// A whole number, decimal or "0x" hexadecimal, is ticks as it stands. "12.345678", "00:00:12.345" and
// Zephyr's "00:00:12.345,678" are seconds, and become ticks at `rate`. Null for anything else, and on
// overflow.
std::optional<Timestamp> parse_timestamp(std::string_view text, Rate rate);

}  // namespace hvtrace::textlog
