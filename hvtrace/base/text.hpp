// Reading and showing quantities, and showing untrusted text.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.hpp"

namespace hvtrace {

template <class Integer>
std::optional<Integer> parse_integer(std::string_view text, int base = 10) {
  Integer value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// The non-empty pieces between any of the separators.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

// Without the blanks and line ends around it, which text from a file often has.
std::string trimmed(std::string_view text);

// Of ASCII letters only.
std::string lower_case(std::string_view text);

// The word after the line start `label` in text such as /proc/PID/status. Empty if there is none.
std::string_view word_after(std::string_view text, std::string_view label);

// "1.5s", "200 ms", "2min"; "64KiB", "1.5G". Both throw UsageError.
Nanos parse_duration(std::string_view text);
uint64_t parse_size(std::string_view text);

// "19.2MHz", "32768Hz", in thousandths of a hertz. Throws UsageError.
uint64_t parse_millihertz(std::string_view text);

std::string format_duration(Nanos duration);  // "1.50 ms"
std::string format_size(uint64_t bytes);      // "12.3 MiB"
std::string format_count(uint64_t count);     // "20,002"
std::string format_disk(DiskId disk);         // "254,0"

std::string to_hex(std::string_view bytes);

// Valid UTF-8: each bad sequence becomes U+FFFD.
std::string valid_utf8(std::string_view bytes);

// Appends valid UTF-8 with JSON's escapes and no quotes. Control characters are all escaped, so the result
// is also safe on a terminal.
void append_escaped(std::string& out, std::string_view bytes);

// For messages and tables: valid UTF-8 with only the control characters escaped.
std::string printable(std::string_view bytes);

// The candidate that `word` is most likely a misspelling of, and how many edits apart they are.
struct Suggestion {
  std::string text;
  size_t edits = SIZE_MAX;
};
Suggestion nearest(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace hvtrace
