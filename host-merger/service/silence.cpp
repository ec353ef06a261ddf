#include "service/silence.hpp"

#include "base/files.hpp"
#include "base/machine_clock.hpp"
#include "base/text.hpp"

namespace hvtrace::service {
namespace {

std::string with_process(const std::string& who, Pid process) {
  return raw(process) > 0 ? who + " (process " + std::to_string(raw(process)) + ")" : who;
}

}  // namespace

// Not from `stat`, whose reader waits for a process that hangs in exec.
bool is_stopped(Pid process) {
  if (raw(process) <= 0) return false;
  const std::string status = read_file("/proc/" + std::to_string(raw(process)) + "/status").value_or("");
  const std::string_view state = word_after(status, "State:");
  return state == "T" || state == "t";
}

std::string say_stopped(const std::string& who, Pid process) {
  return with_process(who, process) + " is stopped; continue it with `kill -CONT " +
         std::to_string(raw(process)) + "`";
}

bool Silence::outlasts(Nanos step, const SilenceLimits& limits) {
  if (is_stopped(process_)) return (stopped_for_ += step) >= limits.stopped;
  stopped_for_ = 0ns;
  return (running_for_ += step) >= limits.running;
}

std::string Silence::complaint() const {
  if (stopped_for_ > 0ns) return say_stopped(who_, process_);
  return with_process(who_, process_) + " has not answered for " + std::to_string(running_for_ / 1s) +
         " s; check that it is not stopped, frozen or waiting for a disk, or else end it";
}

// This thread's own time moves between the readings, so they only bracket that of the others.
bool ThreadProgress::has_advanced() {
  const Nanos own_before = read_clock(CLOCK_THREAD_CPUTIME_ID);
  const Nanos all = read_clock(CLOCK_PROCESS_CPUTIME_ID);
  const Nanos own_after = read_clock(CLOCK_THREAD_CPUTIME_ID);
  if (all - own_after <= at_most_) return false;
  at_most_ = all - own_before;
  return true;
}

}  // namespace hvtrace::service
