#include "support/service.hpp"

#include <sys/stat.h>

#include "base/error.hpp"
#include "base/text.hpp"

namespace hvtrace::test {

Service::Service(Words options, std::string hvtrace)
    : options_(std::move(options)),
      hvtrace_(std::move(hvtrace)),
      environment_{"HVTRACE_SERVICE=" + folder_ / "run", "HVTRACE_SOCKET=" + folder_ / "run/service.sock"} {
  ::chmod(folder_.path().c_str(), 0777);
  start();
}

// Keepers end with it, and may be writing to its folder.
Service::~Service() {
  const std::string status = hvtrace({"status"}).output;
  for (const std::string_view line : split(status, "\n")) {
    if (line.find("running  ") != std::string_view::npos || line.find("stopped  ") != std::string_view::npos)
      hvtrace({"stop", "--remove", std::string(split(line, " ").front())});
  }
}

void Service::start() {
  program_.emplace(Words{hvtrace_, "serve"} + options_, environment_);
  const auto serving = [&] { return program_->output().find("serving in") != std::string::npos; };
  eventually([&] { return serving() || program_->process().wait(0s); });
  if (!serving()) throw Error("the service did not start: " + program_->output());
}

int Service::end() { return program_->interrupt(); }

Finished Service::hvtrace(const Words& arguments) const {
  return run(Words{"env", "-C", folder_.path(), hvtrace_} + arguments, environment_);
}

uint64_t Service::memory(const std::string& label) {
  const std::string status =
      read_file("/proc/" + std::to_string(raw(program_->process().pid())) + "/status").value();
  return parse_integer<uint64_t>(word_after(status, label)).value() << 10;
}

}  // namespace hvtrace::test
