// Where a log's bytes come from.
#pragma once

#include <memory>

#include "log_spec.hpp"

namespace hvtrace::dsp {

class LogInput {
 public:
  // Throws the Error that open() would for a bad path, without disturbing the writer at its other end.
  static void check(const LogSpec& spec);
  static std::unique_ptr<LogInput> open(const LogSpec& spec);
  virtual ~LogInput() = default;

  // One thread at a time. What has come since the last call, or some of it; what a file or a buffer held when
  // it was opened is left out. Never waits. Throws Error.
  virtual std::string read() = 0;
  // Beside read(), on any one thread. Returns when there may be more, or after a short while.
  virtual void wait() = 0;
  // On read()'s thread: how often its port has hung up. It is opened again as soon as that is possible.
  virtual uint64_t hang_ups() const { return 0; }
};

}  // namespace hvtrace::dsp
