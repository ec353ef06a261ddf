#include "support/programs.hpp"

#include <fcntl.h>

#include <thread>

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "sources/kernel/tracefs.hpp"

namespace hvtrace::test {

// So that no recording of a test goes through a service that this machine runs.
const int kServiceHidden = ::setenv("HVTRACE_SERVICE", "/nonexistent", 1);

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::string built(const std::string& path) {
  const char* other = std::getenv("HVTRACE_UNDER_TEST");
  return std::string(other == nullptr ? HVTRACE_BUILD_DIR : other) + "/" + path;
}

std::string released(const std::string& path) {
  const char* folder = std::getenv("HVTRACE_RELEASE_BUILD");
  return folder == nullptr ? std::string() : folder + ("/" + path);
}

std::string shared(const std::string& path) {
  const std::string full = HVTRACE_SOURCE_DIR "/../shared/" + path;
  return ::access(full.c_str(), F_OK) == 0 ? full : "";
}

bool installed(const std::string& program) {
  return run({"sh", "-c", "PATH=$PATH:/usr/sbin:/sbin command -v \"$0\"", program}).status == 0;
}

bool can_trace_kernel() {
  try {
    const TracefsInstance instance(find_tracefs());
    return true;
  } catch (const Error&) {
    return false;
  }
}

Finished run(const Words& command, const Words& environment) {
  return run_and_capture({.command = command, .environment = environment}, 120s);
}

Finished run_hvtrace(const Words& arguments, const Words& environment) {
  return run(Words{built("bin/hvtrace")} + arguments, environment);
}

Background::Background(const Words& command, const Words& environment)
    : output_(::open((folder_ / "output").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600)),
      child_({.command = command,
              .environment = environment,
              .output = output_.get(),
              .errors = output_.get()}) {}

int Background::interrupt() {
  child_.signal(SIGINT);
  return child_.wait(60s).value_or(-1);
}

bool eventually(const std::function<bool()>& holds, Nanos limit) {
  for (const Nanos deadline = absolute_now() + limit; absolute_now() < deadline;
       std::this_thread::sleep_for(20ms)) {
    if (holds()) return true;
  }
  return holds();
}

}  // namespace hvtrace::test
