// Outputs that were deleted, replaced or moved while they were being written.
#pragma once

#include <functional>
#include <string>

#include "base/handles.hpp"

namespace hvtrace {

// Whether `path` still leads to this open file or folder.
bool leads_to(const std::string& path, const Fd& file);

// Throws the Error that says what became of the output at `path`. If it was not `moved_to` somewhere, `save`
// is first asked to copy it to a new path, and may throw OutputTaken to be given another.
[[noreturn]] void throw_misplaced(const std::string& path, const std::string& moved_to,
                                  const std::function<void(const std::string&)>& save);

// "a/trace.hvt" and "-1" give "a/trace-1.hvt".
std::string with_suffix(std::string path, const std::string& suffix);

}  // namespace hvtrace
