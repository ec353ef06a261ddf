#pragma once

#include <cstdint>
#include <string>

namespace hvtrace {

// Where a function's code starts in a 64-bit program or library, in bytes from the file's start. Throws
// Error.
uint64_t find_function(const std::string& path, const std::string& name);

}  // namespace hvtrace
