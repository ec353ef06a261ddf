#include "textlog/timestamp.hpp"

#include <algorithm>
#include <ctime>
#include <string>

#include "base/error.hpp"
#include "base/text.hpp"

namespace hvtrace::textlog {
namespace {

constexpr int64_t kNanosPerSecond = 1'000'000'000;
constexpr int kYearOfTmZero = 1900;
constexpr size_t kLongestDate = 64;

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
  Nanos value;
  Nanos step;
};

// `text` is empty, or a point or comma and then digits. Those worth less than a nanosecond are dropped.
std::optional<Fraction> parse_fraction(std::string_view text, Nanos unit) {
  Fraction fraction{0ns, unit};
  if (text.empty()) return fraction;
  const std::string_view digits = text.substr(1);
  if (digits.empty() || digits.front() == ',' || digits.back() == ',') return std::nullopt;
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

std::optional<Nanos> offset_of_zone(std::string_view text) {
  if (text == "UTC") return 0ns;
  std::tm parts{};
  const std::string terminated(text);
  const char* rest = ::strptime(terminated.c_str(), "%z", &parts);
  if (rest == nullptr || *rest != '\0') return std::nullopt;
  return std::chrono::seconds{parts.tm_gmtoff};
}

std::chrono::year_month_day date_in(int year, const std::tm& parts) {
  return std::chrono::year{year} / (parts.tm_mon + 1) / parts.tm_mday;
}

// The latest year in which the date exists, and is not after `limit`.
int latest_year(const std::tm& parts, std::chrono::sys_days limit) {
  constexpr int kMostYearsBetweenLeapDays = 8;
  const int last = static_cast<int>(std::chrono::year_month_day(limit).year());
  for (int year = last; year >= last - kMostYearsBetweenLeapDays; --year) {
    if (date_in(year, parts).ok() && std::chrono::sys_days(date_in(year, parts)) <= limit) return year;
  }
  return last;
}

}  // namespace

std::optional<Timestamp> TimestampReader::in_ticks(Int128 nanos, Nanos step) const {
  if (nanos >= kNever.count()) return std::nullopt;
  const Int128 ticks = rules_.rate.ticks_in(Nanos{static_cast<int64_t>(nanos < 0 ? -nanos : nanos)});
  if (ticks > UINT64_MAX) return std::nullopt;
  return Timestamp{.ticks = Ticks{static_cast<uint64_t>(ticks)},
                   .step = std::max<uint64_t>(1, static_cast<uint64_t>(rules_.rate.ticks_in(step))),
                   .negative = nanos < 0};
}

std::optional<Timestamp> TimestampReader::read_number(std::string_view text) const {
  if (text.starts_with("0x") || text.starts_with("0X")) return whole_ticks(text.substr(2), 16);
  if (!rules_.unit && text.find_first_of(".,:") == std::string_view::npos) return whole_ticks(text, 10);
  const size_t point = std::min(text.find_first_of(".,"), text.size());
  const Nanos unit = text.find(':') == std::string_view::npos ? rules_.unit.value_or(1s) : 1s;
  const auto whole = parse_seconds(text.substr(0, point));
  const auto fraction = parse_fraction(text.substr(point), unit);
  if (!whole || !fraction) return std::nullopt;
  return in_ticks(*whole * unit.count() + fraction->value.count(), fraction->step);
}

std::optional<Timestamp> TimestampReader::read_date(std::string_view text, bool is_utc) {
  if (text.size() > kLongestDate) return std::nullopt;
  const std::string terminated(text);
  std::tm parts{};
  const char* after = nullptr;
  bool has_year = true;
  for (const std::string_view form : {"%Y-%m-%dT%T", "%Y-%m-%d %T", "%a %b %d %T %Y", "%b %d %T"}) {
    parts = {};
    has_year = form.find("%Y") != std::string_view::npos;
    if ((after = ::strptime(terminated.c_str(), form.data(), &parts)) != nullptr) break;
  }
  if (after == nullptr) return std::nullopt;

  const std::string_view rest = after;
  const size_t zone_at = std::min(rest.find_first_not_of(".,0123456789"), rest.size());
  const auto fraction = rest.find_first_of(".,") == 0 || zone_at == 0
                            ? parse_fraction(rest.substr(0, zone_at), 1s)
                            : std::nullopt;
  std::optional<Nanos> zone = is_utc && !rules_.zone ? 0ns : rules_.zone;
  if (zone_at < rest.size() && !(zone = offset_of_zone(trimmed(rest.substr(zone_at))))) return std::nullopt;

  using std::chrono::days;
  const auto written =
      rules_.written != 0ns ? std::chrono::sys_time<Nanos>(rules_.written) : std::chrono::system_clock::now();
  // A date follows the one before it by less than half a year, or steps back by less.
  const int year = has_year      ? parts.tm_year + kYearOfTmZero
                   : last_date_  ? latest_year(parts, *last_date_ + days{183})
                   : rules_.year ? *rules_.year
                                 : latest_year(parts, std::chrono::floor<days>(written) + days{1});
  if (!fraction || !date_in(year, parts).ok() || year < 1970) return std::nullopt;
  last_date_ = date_in(year, parts);
  parts.tm_year = year - kYearOfTmZero;
  parts.tm_isdst = -1;
  const Int128 seconds = zone ? ::timegm(&parts) - *zone / 1s : std::mktime(&parts);
  auto time = in_ticks(seconds * kNanosPerSecond + fraction->value.count(), fraction->step);
  if (!time) return std::nullopt;
  time->dated = true;
  time->zone_is_guessed = !zone;
  time->year_is_guessed = !has_year && !rules_.year;
  return time;
}

std::optional<Timestamp> TimestampReader::read(std::string_view text, bool is_utc) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t")));
  text = text.substr(0, text.find_last_not_of(" \t") + 1);
  const bool negative = text.starts_with('-');
  auto time = read_number(text.substr(negative || text.starts_with('+') ? 1 : 0));
  if (!time) return read_date(text, is_utc);
  time->negative = negative;
  return time;
}

Nanos parse_unit(std::string_view text) {
  if (text == "s") return 1s;
  if (text == "ms") return 1ms;
  if (text == "us" || text == "µs") return 1us;
  if (text == "ns") return 1ns;
  throw UsageError("'" + printable(text) + "' is not a unit; give s, ms, us or ns");
}

Nanos parse_zone(std::string_view text) {
  if (const auto offset = offset_of_zone(text)) return *offset;
  throw UsageError("'" + printable(text) + "' is not a zone; give UTC, or an offset such as +01:00");
}

}  // namespace hvtrace::textlog
