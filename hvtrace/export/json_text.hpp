// The pieces of JSON that the text outputs share.
#pragma once

#include <array>
#include <charconv>
#include <string>

#include "record/event.hpp"

namespace hvtrace {

template <class Number, class... Base>
void append_number(std::string& out, Number number, Base... base) {
  std::array<char, 32> digits;
  out.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number, base...).ptr);
}

// `time` in units of `unit`, a power of ten, with every nanosecond: "1.500" for 1500 ns in microseconds.
void append_decimal(std::string& out, Nanos time, Nanos unit);

void append_quoted(std::string& out, std::string_view bytes);
std::string json_string(std::string_view bytes);

// A field's value as JSON, or else for people, with no quotes around what is not text.
void append_value(std::string& out, const Event& event, const Schema& schema, size_t index, bool json);

}  // namespace hvtrace
