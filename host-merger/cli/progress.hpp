// Shows how far a long job has come, on standard error.
#pragma once

#include <string>

#include "base/units.hpp"

namespace hvtrace::cli {

// A short job shows nothing. A terminal gets one line that changes and then goes; a log, a line now and then.
class Progress {
 public:
  // Stays silent if the job `prints` its result on the same terminal.
  explicit Progress(bool prints = false);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  // `done` is from 0 to 1, or negative if only the records are known.
  void update(const std::string& job, uint64_t records, double done);
  void clear();

 private:
  bool on_terminal_;
  Nanos next_;
  bool shown_ = false;
};

}  // namespace hvtrace::cli
