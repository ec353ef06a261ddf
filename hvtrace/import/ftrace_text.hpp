// ftrace's events as text: tracefs's `trace` and `trace_pipe`, and `trace-cmd report`.
#pragma once

#include <memory>

#include "import/stage.hpp"

namespace hvtrace::import {

// Whether a line has the head of an event, or is the heading of a trace.
bool is_ftrace_line(std::string_view line);

// It is given lines, because other formats carry such text too.
class FtraceText {
 public:
  explicit FtraceText(Stage& stage);
  ~FtraceText();

  // `number` is the line's, for messages.
  void add_line(std::string_view line, uint64_t number);
  // Call it at the end of each piece of such text.
  void finish();

 private:
  class Reader;
  std::unique_ptr<Reader> reader_;
};

}  // namespace hvtrace::import
