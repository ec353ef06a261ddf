// A process that we started.
#pragma once

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "base/handles.hpp"
#include "base/units.hpp"

namespace hvtrace {

struct Account {
  uid_t uid = 0;
  gid_t gid = 0;
};

// The user who ran sudo, if this process is root through it.
std::optional<Account> sudo_caller();

struct ChildOptions {
  std::vector<std::string> command;
  std::vector<std::string> environment{};  // NAME=VALUE, on top of ours.
  int input = -1;                          // -1 inherits.
  int output = -1;
  int errors = -1;
  std::optional<Account> account{};
  // A helper is out of the terminal's reach, and is killed when the thread that started it ends.
  bool helper = true;
};

class Child {
 public:
  // Throws Error if the program cannot be run.
  explicit Child(const ChildOptions& options);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  // Ends the process if it still runs: SIGTERM, then SIGKILL.
  ~Child();

  Pid pid() const { return Pid{pid_}; }
  // Becomes readable when the process has ended.
  int exit_fd() const { return pidfd_.get(); }
  void signal(int number) const;
  // The exit status, or 128 plus the signal. Nothing if it still runs after `limit`.
  std::optional<int> wait(Nanos limit = kNever);

 private:
  pid_t pid_ = -1;
  Fd pidfd_;
  std::optional<int> status_;
};

// Throws the Error that Child would if `program` is not an executable file, here or on PATH.
void require_runnable(const std::string& program);

struct Finished {
  int status = 0;
  std::string output;
  std::string errors;
};

// Runs a command to its end, keeping what it prints. Past `limit` it is killed.
Finished run_and_capture(ChildOptions options, Nanos limit = kNever);

}  // namespace hvtrace
