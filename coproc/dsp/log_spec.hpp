// The argument of --dsp-log.
#pragma once

#include <optional>
#include <string>

#include "clock/clock_spec.hpp"

namespace hvtrace::dsp {

enum class Transport : uint8_t {
  kStream,      // A pipe, a serial port, or a file that grows.
  kRemoteproc,  // A buffer that is read whole, ends at its first NUL and may wrap.
  kMtrace,      // Each read starts with a 32-bit length.
};

struct LogSpec {
  // PATH[,KEY=VALUE]... `pattern` takes all that follows it, commas too. Throws UsageError.
  static LogSpec parse(const std::string& text);

  std::string path;
  std::string name{};
  Transport transport = Transport::kStream;
  std::string pattern{};
  std::optional<Rate> rate{};
  uint32_t bits = 64;
  std::optional<Nanos> wrap{};  // The period of its clock, in place of `bits`.
  std::optional<Nanos> unit{};  // Of the numbers that are its times.
  uint32_t baud = 0;            // 0 leaves a serial port's speed as it is.
};

}  // namespace hvtrace::dsp
