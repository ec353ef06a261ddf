#include "support/programs.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <thread>

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "sources/kernel/tracefs.hpp"
#include "wire/local_messages.hpp"

namespace hvtrace::test {
namespace {

// A traced program joins any recording whose socket it finds. Each test process therefore gets a folder of
// sockets to itself, and meets neither the tests that run beside it nor this machine's own service.
class Isolation {
 public:
  Isolation() {
    ::setenv("HVTRACE_SERVICE", "/nonexistent", 1);
    if (::geteuid() != 0) {
      ::setenv("XDG_RUNTIME_DIR", runtime_folder_.emplace().path().c_str(), 1);
    } else if (::unshare(CLONE_NEWNS) == 0 &&
               ::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) == 0) {
      const std::string sockets(local::kSystemFolder);
      ::mkdir(sockets.c_str(), 0755);
      ::mount("none", sockets.c_str(), "tmpfs", 0, "mode=755");
    }
  }

 private:
  std::optional<TempFolder> runtime_folder_;
};
const Isolation kIsolation;

}  // namespace

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::string built(const std::string& path) {
  const char* other = std::getenv("HVTRACE_UNDER_TEST");
  return std::string(other == nullptr ? HVTRACE_BUILD_DIR : other) + "/" + path;
}

std::string in_checkout(const std::string& path) { return HVTRACE_SOURCE_DIR "/" + path; }

std::string released(const std::string& path) {
  const char* folder = std::getenv("HVTRACE_RELEASE_BUILD");
  if (folder != nullptr && *folder != '\0') return folder + ("/" + path);
  const std::string own = HVTRACE_SOURCE_DIR "/build-release/build/";
  return ::access((own + "bin/hvtrace").c_str(), X_OK) == 0 ? own + path : "";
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
