#pragma once

#include <string>

namespace hvtrace::agent {

// Copies this program into the system under `root`, with a systemd unit, and a udev rule that starts the unit
// whenever the agent's port appears. Throws Error.
void install(const std::string& root, bool vsock);

}  // namespace hvtrace::agent
