#include "base/text.hpp"

#include <fmt/core.h>
#include <utf8/checked.h>

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <numeric>

#include "base/error.hpp"

namespace hvtrace {
namespace {

struct Unit {
  std::string_view name;
  int64_t scale;
};

// A decimal number and a unit, in integers so that no digit is lost.
std::optional<int64_t> parse_quantity(std::string_view text, std::initializer_list<Unit> units) {
  const size_t unit_start = std::min(text.find_first_not_of("0123456789."), text.size());
  std::string digits(text.substr(0, unit_start));
  std::string unit(text.substr(std::min(text.find_first_not_of(' ', unit_start), text.size())));
  for (char& letter : unit) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  Int128 divisor = 1;
  if (const size_t point = digits.find('.'); point != std::string::npos && digits.size() < 30) {
    digits.erase(point, 1);
    for (size_t place = point; place < digits.size(); ++place) divisor *= 10;
  }
  const auto number = parse_integer<int64_t>(digits);
  if (number == 0 && unit.empty()) return 0;
  for (const Unit& known : units) {
    if (!number || known.name != unit) continue;
    const Int128 value = Int128{*number} * known.scale / divisor;
    if (value < kNever.count()) return static_cast<int64_t>(value);
  }
  return std::nullopt;
}

std::string three_digits(double value, std::string_view unit) {
  return fmt::format("{:.{}f} {}", value, value < 10 ? 2 : value < 100 ? 1 : 0, unit);
}

void escape(std::string& out, std::string_view bytes, bool for_json) {
  const auto plain = [](char byte) { return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\'; };
  if (std::all_of(bytes.begin(), bytes.end(), plain)) {
    out += bytes;
    return;
  }
  const std::string text = valid_utf8(bytes);
  for (auto next = text.begin(); next != text.end();) {
    const auto start = next;
    const uint32_t point = utf8::next(next, text.end());
    if (point == '\n' || point == '\t') {
      out += point == '\n' ? "\\n" : "\\t";
    } else if (point < ' ' || (point >= 0x7f && point < 0xa0)) {
      out += fmt::format("\\u{:04x}", point);
    } else {
      if (for_json && (point == '"' || point == '\\')) out += '\\';
      out.append(start, next);
    }
  }
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  for (size_t start = text.find_first_not_of(separators); start != std::string_view::npos;) {
    const size_t end = text.find_first_of(separators, start);
    pieces.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(separators, end);
  }
  return pieces;
}

std::string trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(kBlanks) + 1));
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  return lower;
}

std::string_view word_after(std::string_view text, std::string_view label) {
  for (const std::string_view line : split(text, "\n")) {
    if (!line.starts_with(label)) continue;
    const auto words = split(line.substr(label.size()), " \t:");
    return words.empty() ? std::string_view{} : words.front();
  }
  return {};
}

Nanos parse_duration(std::string_view text) {
  constexpr int64_t kSecond = 1'000'000'000;
  const auto value = parse_quantity(text, {{"ns", 1},
                                           {"us", 1000},
                                           {"µs", 1000},
                                           {"μs", 1000},
                                           {"ms", 1'000'000},
                                           {"s", kSecond},
                                           {"m", 60 * kSecond},
                                           {"min", 60 * kSecond},
                                           {"h", 3600 * kSecond}});
  if (!value) {
    throw UsageError(fmt::format(
        "'{}' is not a duration; give a number and a unit (ns, us, ms, s, min, h), such as 1.5s", text));
  }
  return Nanos{*value};
}

uint64_t parse_size(std::string_view text) {
  const auto value = parse_quantity(text, {{"", 1},
                                           {"b", 1},
                                           {"k", 1 << 10},
                                           {"kib", 1 << 10},
                                           {"kb", 1000},
                                           {"m", 1 << 20},
                                           {"mib", 1 << 20},
                                           {"mb", 1'000'000},
                                           {"g", 1 << 30},
                                           {"gib", 1 << 30},
                                           {"gb", 1'000'000'000}});
  if (!value) {
    throw UsageError(
        fmt::format("'{}' is not a size; give a number and a unit (KiB, MiB, GiB), such as 4MiB", text));
  }
  return static_cast<uint64_t>(*value);
}

uint64_t parse_millihertz(std::string_view text) {
  const auto value = parse_quantity(
      text,
      {{"", 1000}, {"hz", 1000}, {"khz", 1'000'000}, {"mhz", 1'000'000'000}, {"ghz", 1'000'000'000'000}});
  if (value.value_or(0) == 0) {
    throw UsageError(fmt::format(
        "'{}' is not a rate; give a number and a unit (Hz, kHz, MHz, GHz), such as 19.2MHz", text));
  }
  return static_cast<uint64_t>(*value);
}

std::string format_duration(Nanos duration) {
  if (duration < 0ns) return "-" + format_duration(-duration);
  const auto nanos = static_cast<double>(duration.count());
  if (duration < 1us) return fmt::format("{} ns", duration.count());
  if (duration < 1ms) return three_digits(nanos / 1e3, "µs");
  return duration < 1s ? three_digits(nanos / 1e6, "ms") : three_digits(nanos / 1e9, "s");
}

std::string format_size(uint64_t bytes) {
  const auto value = static_cast<double>(bytes);
  if (bytes < (1U << 10)) return fmt::format("{} B", bytes);
  if (bytes < (1U << 20)) return three_digits(value / (1U << 10), "KiB");
  return bytes < (1U << 30) ? three_digits(value / (1U << 20), "MiB")
                            : three_digits(value / (1U << 30), "GiB");
}

std::string format_count(uint64_t count) {
  return count < 1000 ? std::to_string(count)
                      : fmt::format("{},{:03}", format_count(count / 1000), count % 1000);
}

std::string format_disk(DiskId disk) { return fmt::format("{},{}", raw(disk) >> 20, raw(disk) & 0xfffff); }

std::string to_hex(std::string_view bytes) {
  std::string digits;
  for (const char byte : bytes)
    fmt::format_to(std::back_inserter(digits), "{:02x}", static_cast<uint8_t>(byte));
  return digits;
}

std::string valid_utf8(std::string_view bytes) {
  // The library throws on a sequence that is cut by the end of the text, so the text gets a clean end.
  const std::string ended = std::string(bytes) + ' ';
  std::string text;
  utf8::replace_invalid(ended.begin(), ended.end(), std::back_inserter(text));
  text.pop_back();
  return text;
}

void append_escaped(std::string& out, std::string_view bytes) { escape(out, bytes, true); }

std::string printable(std::string_view bytes) {
  std::string text;
  escape(text, bytes, false);
  return text;
}

Suggestion nearest(std::string_view word, const std::vector<std::string>& candidates) {
  Suggestion best;
  std::vector<size_t> row(word.size() + 1);
  for (const std::string& candidate : candidates) {
    std::iota(row.begin(), row.end(), 0);
    for (const char letter : candidate) {
      size_t diagonal = row[0]++;
      for (size_t i = 1; i < row.size(); ++i) {
        const size_t replaced = diagonal + (word[i - 1] == letter ? 0 : 1);
        diagonal = row[i];
        row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
      }
    }
    if (row.back() < best.edits) best = {candidate, row.back()};
  }
  return best;
}

}  // namespace hvtrace
