// A process that SIGSTOP holds.
#pragma once

#include <sys/wait.h>

#include <csignal>

#include "base/child.hpp"

namespace hvtrace::test {

class StoppedProcess {
 public:
  StoppedProcess() {
    child_.signal(SIGSTOP);
    siginfo_t info{};
    ::waitid(P_PID, static_cast<id_t>(raw(pid())), &info, WSTOPPED | WNOWAIT);
  }
  ~StoppedProcess() { child_.signal(SIGKILL); }

  Pid pid() const { return child_.pid(); }
  // What a message about it must say.
  std::string remedy() const {
    const std::string number = std::to_string(raw(pid()));
    return "(process " + number + ") is stopped; continue it with `kill -CONT " + number + "`";
  }

 private:
  Child child_{{.command = {"sleep", "600"}}};
};

}  // namespace hvtrace::test
