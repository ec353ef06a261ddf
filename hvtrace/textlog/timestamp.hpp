// The ways in which logs write a time.
#pragma once

#include <optional>
#include <string_view>

#include "clock/clock_spec.hpp"

namespace hvtrace::textlog {

// What a log's lines leave unsaid.
struct TimeRules {
  Rate rate{};                  // Of the ticks that come out.
  std::optional<Nanos> unit{};  // Of a plain number. Without it, a decimal is seconds and a whole one ticks.
  std::optional<Nanos> zone{};  // East of UTC, for dates that name none. Without it, this machine's zone.
  std::optional<int> year{};    // Of the first date that has none.
  // Without a year, that date is the latest one before this time. Since 1970; 0 stands for now.
  Nanos written{};
};

struct Timestamp {
  Ticks ticks{};
  // What the last printed digit is worth, in ticks: the clock read less than `ticks + step`.
  uint64_t step = 1;
  bool counted = false;   // It was a whole number, whose unit only the user knows.
  bool negative = false;  // It lies `ticks` before 0.
  bool dated = false;     // It was a date, and counts from 1970.
  bool zone_is_guessed = false;
  bool year_is_guessed = false;
};

// It reads the times of one log, in their order:
//   123, 0x7b                             ticks
//   12.345678, -0.5                       seconds
//   00:00:12.345, 00:00:12.345,678        seconds; the second is Zephyr's
//   2024-01-01T00:00:05,000000+01:00      ISO 8601, also with a space, a point, a Z or no zone
//   Mon Jan  1 00:00:05 2024              dmesg -T
//   Jan 01 00:00:05.123456                journalctl and syslog
class TimestampReader {
 public:
  explicit TimestampReader(TimeRules rules) : rules_(rules) {}

  TimeRules& rules() { return rules_; }
  // Null for anything else, and on overflow. `is_utc`: the log's kind says so of a date with no zone.
  std::optional<Timestamp> read(std::string_view text, bool is_utc = false);

 private:
  std::optional<Timestamp> read_number(std::string_view text) const;
  std::optional<Timestamp> read_date(std::string_view text, bool is_utc);
  std::optional<Timestamp> in_ticks(Int128 nanos, Nanos step) const;

  TimeRules rules_;
  std::optional<std::chrono::sys_days> last_date_;
};

// "s", "ms", "us", "µs" or "ns"; "UTC", "Z", "+01:00" or "-0500". Both throw UsageError.
Nanos parse_unit(std::string_view text);
Nanos parse_zone(std::string_view text);

}  // namespace hvtrace::textlog
