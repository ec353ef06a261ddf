// An explanation for people and for programs.
#pragma once

#include "why/explanation.hpp"

namespace hvtrace::why {

// The culprit and what it did: "vda of db1 was held back in QEMU".
std::string clause_of(const Cause& cause);

// "GPU 0 on host: 79 commands, busy 12% of 1.20 s, queued p50 8 µs and p99 2.1 ms".
std::string summary_of(const DeviceAnswer& device);

// Safe to print on a terminal.
std::string to_text(const Explanation& answer);
std::string to_json(const Explanation& answer);

}  // namespace hvtrace::why
