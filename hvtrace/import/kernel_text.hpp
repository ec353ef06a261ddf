// What the texts of ftrace and perf share: the time on a line, and an event as the kernel prints it.
#pragma once

#include "import/stage.hpp"

namespace hvtrace::import {

// A line, parted at its time, which is "12.345678:", "12345678us+:" or, in ticks, "12345678:".
struct TimedLine {
  std::string_view before;  // Both without blanks at their ends.
  std::string_view after;
  Stamp stamp;
  Nanos step;  // What its last digit is worth; 0 for ticks and for nanoseconds.
  bool in_ticks;
};

// Offers each place in the line that could be its time, since a thread's name may look like one, until
// `accept` takes it. Returns whether it did.
bool find_time(std::string_view line, const std::function<bool(const TimedLine&)>& accept);

// Takes the last word off `text`, with the blanks before it.
std::string_view take_last_word(std::string_view& text);
std::string_view without_blanks(std::string_view text);

// Starts the draft, and gives it the fields of the printed `body`. What is not understood is kept in `text`.
void start_printed_event(Draft& draft, std::string_view category, std::string_view name,
                         std::string_view body);

// The call stack that is printed under an event, a function a line and the innermost first.
class PrintedStack {
 public:
  void add(std::string_view function);
  // Adds the field `stack`, unless there was no function.
  void move_to(Draft& draft);

 private:
  std::string text_;
  bool full_ = false;
};

}  // namespace hvtrace::import
