// hvtrace's own threads, whose system calls are left out unless they are asked for.
#pragma once

#include <string>
#include <vector>

#include "base/units.hpp"

namespace hvtrace {

// Whether the tracepoint "category:name" marks the entry to a system call, or the exit from one.
bool is_system_call(std::string_view name);

// This process and `others`, without those that the user has `chosen`.
std::vector<Pid> own_processes(std::vector<Pid> others, const std::vector<Pid>& chosen);

// A kernel filter that passes no thread that `processes` have now. If they have too many for one filter, it
// passes some.
std::string filter_without(const std::vector<Pid>& processes);

}  // namespace hvtrace
