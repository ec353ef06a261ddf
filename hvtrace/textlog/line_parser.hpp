// Turns a line of a text log into a time, a name and fields.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "textlog/timestamp.hpp"

namespace hvtrace::textlog {

// The views point into the parser, and last until its next parse().
struct LogLine {
  Timestamp time;
  std::string_view name;  // "message" if the line names nothing.
  // One for each of field_names(); empty where a group took no part. The bytes may be invalid UTF-8.
  std::vector<std::string_view> fields;
};

// What a line with no time of its own says about the lines around it.
struct Notice {
  enum class Kind : uint8_t {
    kNone,
    kDecoration,    // A heading, a rule, or nothing but a terminal's colours.
    kBoot,          // The writer has started, and so has its clock.
    kDropped,       // `count` lines were never printed.
    kContinuation,  // `text` belongs to the line before, as a hex dump does.
  };

  Kind kind = Kind::kNone;
  uint64_t count = 0;
  std::string_view text{};
};

// A writer may log a few lines of a new boot before its banner. So a banner means a restart only if the line
// before it is later than this, or the time steps back.
inline constexpr Nanos kLongestStartUp = 1s;

// One thread at a time. Matching takes linear time, whatever the pattern and the line.
class LineParser {
 public:
  // `pattern` is one of:
  //   "zephyr"   [00:00:12.345,678] <inf> module: text     also [   12.345678], [0000123456] and dates
  //   "kernel"   <6>[   12.345678] driver: text            the level and name may be absent; also dmesg -T
  //   "journal"  Jan 01 00:00:05.123456 host unit[7]: text also with an ISO date
  //   "iso"      2024-01-01 00:00:05,123 INFO name: text   the level and name may be absent
  //   ""         any of those, line by line.
  //   an RE2 expression, searched for in the line, with a group `ts` and perhaps `name`. Every other group is
  //   a field; one with no name is called `groupN`.
  // A journal's lines have the fields `host`, `pid` and `text`, and the other presets' `level` and `text`.
  // Throws UsageError.
  explicit LineParser(const std::string& pattern = {}, TimeRules rules = {});
  LineParser(LineParser&&) noexcept;
  LineParser& operator=(LineParser&&) noexcept;
  ~LineParser();

  // Those of the latest line that matched.
  const std::vector<std::string>& field_names() const { return field_names_[matched_]; }

  // Null if the line does not match, or its time is no time. A byte order mark, trailing blanks and terminal
  // escape sequences are ignored.
  const LogLine* parse(std::string_view line);
  // About the line that parse() has just given null for.
  const Notice& notice() const { return notice_; }
  // Whether the unit of decimals was taken from the look of the lines, and not from a heading or the user.
  bool unit_is_guessed() const { return unit_is_guessed_; }

 private:
  struct Pattern;

  void add_pattern(const std::string& expression, bool dates_are_utc);
  bool match(Pattern& pattern);
  Notice read_notice();

  std::vector<Pattern> patterns_;
  std::vector<std::vector<std::string>> field_names_;  // By pattern.
  size_t matched_ = 0;
  TimestampReader times_{{}};
  bool has_parsed_ = false;
  bool unit_is_guessed_ = false;
  std::string text_;
  LogLine line_;
  Notice notice_;
};

}  // namespace hvtrace::textlog
