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

// One thread at a time. Matching takes linear time, whatever the pattern and the line.
class LineParser {
 public:
  // `pattern` is one of:
  //   "zephyr"  [00:00:12.345,678] <inf> module: text     also [   12.345678] and [0000123456]
  //   "kernel"  <6>[   12.345678] driver: text            the level and the name may be absent
  //   ""        either of those, line by line. All three have the fields `level` and `text`.
  //   an RE2 expression, searched for in the line, with a group `ts` and perhaps `name`. Every other group is
  //   a field; one with no name is called `groupN`.
  // `rate` is that of the ticks that parse() gives. Throws UsageError.
  explicit LineParser(const std::string& pattern = {}, Rate rate = {});
  LineParser(LineParser&&) noexcept;
  LineParser& operator=(LineParser&&) noexcept;
  ~LineParser();

  const std::vector<std::string>& field_names() const { return field_names_; }

  // Null if the line does not match, or its time is no time. A byte order mark, trailing blanks and terminal
  // escape sequences are ignored.
  const LogLine* parse(std::string_view line);

 private:
  struct Pattern;

  void add_pattern(const std::string& expression);
  bool match(Pattern& pattern);

  std::vector<Pattern> patterns_;
  std::vector<std::string> field_names_;
  Rate rate_;
  std::string text_;
  LogLine line_;
};

}  // namespace hvtrace::textlog
