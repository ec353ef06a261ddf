#include "log_spec.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "textlog/timestamp.hpp"

namespace hvtrace::dsp {
namespace {

// By the names that the kernel gives these files.
Transport guess_transport(std::string_view path) {
  const std::string_view file = path.substr(path.rfind('/') + 1);
  const auto numbered = [&](std::string_view stem) {
    return file.starts_with(stem) && parse_integer<unsigned>(file.substr(stem.size()));
  };
  if (numbered("trace") && path.find("remoteproc") != std::string_view::npos) return Transport::kRemoteproc;
  return numbered("core") && path.find("mtrace/") != std::string_view::npos ? Transport::kMtrace
                                                                            : Transport::kStream;
}

uint32_t parse_between(const std::string& key, const std::string& value, uint32_t least, uint32_t most) {
  const uint32_t number = parse_integer<uint32_t>(value).value_or(0);
  if (number < least || number > most) {
    throw UsageError(key + "=" + value + " is out of range; give " + std::to_string(least) + " to " +
                     std::to_string(most));
  }
  return number;
}

void set(LogSpec& spec, const std::string& key, const std::string& value) {
  if (key == "name") {
    spec.name = value;
  } else if (key == "pattern") {
    spec.pattern = value;
  } else if (key == "rate") {
    spec.rate = Rate{parse_millihertz(value), 1000};
    if (!spec.rate->valid()) throw UsageError("rate=" + value + " is too high; give at most 1000GHz");
  } else if (key == "bits") {
    spec.bits = parse_between(key, value, 8, 64);
  } else if (key == "unit") {
    spec.unit = textlog::parse_unit(value);
  } else if (key == "wrap") {
    spec.wrap = parse_duration(value);
  } else if (key == "baud") {
    spec.baud = parse_between(key, value, 50, 4'000'000);
  } else if (key == "via" && (value == "stream" || value == "remoteproc" || value == "mtrace")) {
    spec.transport = value == "stream"   ? Transport::kStream
                     : value == "mtrace" ? Transport::kMtrace
                                         : Transport::kRemoteproc;
  } else {
    throw UsageError(
        "'" + key + "=" + value +
        "' is not known; give name, rate, bits, unit, wrap, baud, via=stream|remoteproc|mtrace or pattern");
  }
}

}  // namespace

LogSpec LogSpec::parse(const std::string& text) {
  // The path ends at the last comma before the first `=`, so it may have commas of its own.
  const size_t equals = text.find('=', text.find(','));
  size_t comma = equals == std::string::npos ? equals : text.rfind(',', equals);
  LogSpec spec{text.substr(0, comma)};
  spec.name = spec.path;
  spec.transport = guess_transport(spec.path);
  while (comma != std::string::npos) {
    const std::string rest = text.substr(comma + 1);
    const size_t length = rest.starts_with("pattern=") ? std::string::npos : rest.find(',');
    const std::string setting = rest.substr(0, length);
    const size_t middle = std::min(setting.find('='), setting.size());
    set(spec, setting.substr(0, middle), setting.substr(std::min(middle + 1, setting.size())));
    comma = length == std::string::npos ? length : comma + 1 + length;
  }
  if (spec.bits < 64 && !spec.rate) throw UsageError("bits= says where a counter wraps; give its rate= too");
  if (spec.wrap && spec.bits < 64) throw UsageError("wrap= and bits= both say where it wraps; leave one out");
  if (spec.wrap && spec.rate.value_or(Rate{}).ticks_in(*spec.wrap) < 256)
    throw UsageError("wrap= is too short; give at least 256 ticks");
  return spec;
}

}  // namespace hvtrace::dsp
