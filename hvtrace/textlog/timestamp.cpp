#include "textlog/timestamp.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace hvtrace::textlog {
namespace {

constexpr int64_t kNanosPerSecond = 1'000'000'000;

// "S", "M:S" or "H:M:S".
std::optional<Int128> parse_seconds(std::string_view text) {
  Int128 seconds = 0;
  for (int part = 0; part < 3; ++part) {
    const size_t colon = text.find(':');
    const auto number = parse_integer<uint64_t>(text.substr(0, colon));
    if (!number || (part > 0 && *number > 60)) return std::nullopt;
    seconds = seconds * 60 + *number;
    if (colon == std::string_view::npos) return seconds;
    text.remove_prefix(colon + 1);
  }
  return std::nullopt;
}

struct Fraction {
  Nanos value = 0ns;
  Nanos step = 1s;
};

// Digits past the ninth are dropped.
std::optional<Fraction> parse_fraction(std::string_view digits) {
  if (digits.empty() || digits.front() == ',' || digits.back() == ',') return std::nullopt;
  Fraction fraction;
  for (const char digit : digits) {
    if (digit == ',') continue;
    if (digit < '0' || digit > '9') return std::nullopt;
    if (fraction.step == 1ns) continue;
    fraction.step /= 10;
    fraction.value += (digit - '0') * fraction.step;
  }
  return fraction;
}

std::optional<Timestamp> whole_ticks(std::string_view digits, int base) {
  const auto ticks = parse_integer<uint64_t>(digits, base);
  return ticks ? std::optional(Timestamp{.ticks = Ticks{*ticks}, .counted = true}) : std::nullopt;
}

}  // namespace

std::optional<Timestamp> parse_timestamp(std::string_view text, Rate rate) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t")));
  text = text.substr(0, text.find_last_not_of(" \t") + 1);
  if (text.starts_with("0x") || text.starts_with("0X")) return whole_ticks(text.substr(2), 16);
  if (text.find_first_of(".,:") == std::string_view::npos) return whole_ticks(text, 10);

  const size_t point = text.find_first_of(".,");
  const auto seconds = parse_seconds(text.substr(0, point));
  const auto fraction = point == std::string_view::npos ? Fraction{} : parse_fraction(text.substr(point + 1));
  if (!seconds || !fraction || *seconds >= kNever.count() / kNanosPerSecond) return std::nullopt;
  const Int128 ticks = rate.ticks_in(std::chrono::seconds{static_cast<int64_t>(*seconds)} + fraction->value);
  if (ticks > UINT64_MAX) return std::nullopt;
  return Timestamp{Ticks{static_cast<uint64_t>(ticks)},
                   std::max<uint64_t>(1, static_cast<uint64_t>(rate.ticks_in(fraction->step)))};
}

}  // namespace hvtrace::textlog
