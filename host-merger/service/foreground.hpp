// A recording that lasts as long as its command, its duration or its user's patience.
#pragma once

#include "base/child.hpp"
#include "recorder/interruption.hpp"
#include "recorder/recording.hpp"

namespace hvtrace::service {

struct ForegroundOptions {
  bool standalone = false;  // Even if a service runs.
  bool exact_sync = true;
  std::vector<std::string> command{};
  std::vector<std::string> environment{};  // NAME=VALUE, for the command.
};

// Starts the recording: as a session of the service if one runs and permits it, and otherwise standalone.
// Throws Error, with the outputs untouched.
Task<> start_in_foreground(EventLoop& loop, Recording& recording, const ForegroundOptions& options);

// Runs the command, if there is one, until that exits, the recording should stop, a signal comes, or `enough`
// holds. Then ends the command. Gives its exit status, or 0 if it was ended from outside.
Task<int> run_in_foreground(EventLoop& loop, Recording& recording, const ForegroundOptions& options,
                            const Interruption& interruption, std::function<bool()> enough);

}  // namespace hvtrace::service
