#pragma once

#include "wire/messages.hpp"

namespace hvtrace::wire {

// The part of a recording's request that is for one machine. A device or a probe that names no machine is the
// host's, and so are the CPUs.
Start request_for(const std::string& machine, Start request);

}  // namespace hvtrace::wire
