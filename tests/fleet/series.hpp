// Reads the samples of Prometheus's text format.
#pragma once

#include <map>
#include <string>

#include "base/text.hpp"

namespace hvtrace::test {

// By name and labels, as they are written.
inline std::map<std::string, double> series_in(const std::string& text) {
  std::map<std::string, double> series;
  for (const std::string_view line : split(text, "\n")) {
    const size_t space = line.rfind(' ');
    if (!line.starts_with('#'))
      series[std::string(line.substr(0, space))] = std::stod(std::string(line.substr(space + 1)));
  }
  return series;
}

}  // namespace hvtrace::test
