#pragma once

#include "base/command_line.hpp"
#include "wire/messages.hpp"

namespace hvtrace::cli {

Command& add_pid_option(Command& command, std::vector<wire::MachineProcess>& processes);
// --pid, --cpus, --probe, --stack and --trace-self.
Command& add_filter_options(Command& command, wire::Start& request);

}  // namespace hvtrace::cli
