#include "model/trace_markers.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace hvtrace {

std::optional<TraceMarker> TraceMarker::parse(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(std::string_view("\r\n\0", 3)) + 1);
  const auto take = [&text] {
    const std::string_view part = text.substr(0, text.find('|'));
    text.remove_prefix(std::min(text.size(), part.size() + 1));
    return part;
  };
  const std::string_view letter = take();
  if (letter.size() != 1 || letter.find_first_of("BEICSF") != 0) return std::nullopt;
  TraceMarker marker{static_cast<Phase>(letter.front())};
  const std::string_view digits = take();
  const auto pid = parse_integer<int32_t>(digits);
  if (pid && *pid >= 0) marker.pid = Pid{*pid};
  if (marker.phase == Phase::kEnd) return pid || digits.empty() ? std::optional(marker) : std::nullopt;

  const bool has_number = marker.phase != Phase::kBegin && marker.phase != Phase::kInstant;
  marker.name = has_number ? take() : text;
  if (marker.pid == kNoPid || marker.name.empty()) return std::nullopt;
  if (!has_number) return marker;
  marker.number = take();
  double value = 0;
  const char* const end = marker.number.data() + marker.number.size();
  const bool is_number =
      marker.phase == Phase::kCounter
          ? !marker.number.empty() && std::from_chars(marker.number.data(), end, value).ptr == end
          : parse_integer<int64_t>(marker.number).has_value();
  return is_number ? std::optional(marker) : std::nullopt;
}

}  // namespace hvtrace
