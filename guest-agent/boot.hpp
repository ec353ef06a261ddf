// The kernel parameters that ask the agent to record from boot.
#pragma once

#include <optional>
#include <string_view>

#include "wire/messages.hpp"

namespace hvtrace::agent {

// hvtrace.boot[=PATTERN,...] and hvtrace.buffer=SIZE. Nothing without the first. Throws UsageError.
std::optional<wire::Start> boot_request(std::string_view command_line);

// True once in a boot, so that an agent that is restarted does not record again.
bool claim_boot();

}  // namespace hvtrace::agent
