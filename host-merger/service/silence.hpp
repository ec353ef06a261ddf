// Decides when to stop waiting for another process, and says why.
#pragma once

#include <string>

#include "base/error.hpp"
#include "base/units.hpp"

namespace hvtrace::service {

// Its text is a Silence's complaint.
class NoAnswer : public Error {
 public:
  using Error::Error;
};

// By a signal or a debugger. False if that cannot be seen.
bool is_stopped(Pid process);

// Long enough that a debugger can take a backtrace.
inline constexpr Nanos kStoppedPatience = 3s;

struct SilenceLimits {
  Nanos stopped = kStoppedPatience;  // While the process is stopped.
  Nanos running = kNever;            // While it is not.
};

// "the service (process 7) is stopped; continue it with `kill -CONT 7`"
std::string say_stopped(const std::string& who, Pid process);

// Counts the waiter's own steps and reads no clock, so time that the waiter spent stopped or starved is not
// held against the other.
class Silence {
 public:
  // `who` is as in "the service". A process that is not known has no positive id.
  Silence(std::string who, Pid process) : who_(std::move(who)), process_(process) {}

  // There has been a sign of progress.
  void reset() { stopped_for_ = running_for_ = 0ns; }
  // Adds a step with no such sign. True once that is too long.
  bool outlasts(Nanos step, const SilenceLimits& limits);
  // One line: who does not answer, and the remedy.
  std::string complaint() const;

 private:
  std::string who_;
  Pid process_;
  Nanos stopped_for_{};
  Nanos running_for_{};
};

// Whether this process's other threads are getting anywhere. One that hangs in a write takes no processor
// time at all, and one that is only slow takes some.
class ThreadProgress {
 public:
  // Since the last call that gave true.
  bool has_advanced();

 private:
  Nanos at_most_{};
};

}  // namespace hvtrace::service
