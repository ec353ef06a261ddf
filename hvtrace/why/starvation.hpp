// What each device did, and why it stood idle.
#pragma once

#include "why/inquiry.hpp"
#include "why/survey.hpp"

namespace hvtrace::why {

// The busiest first. It walks each one's longest gaps, up to `gaps_each` of them.
std::vector<DeviceAnswer> explain_devices(const Trace& trace, const Survey& survey, size_t gaps_each);

// "Vulkan llvmpipe stood idle because vCPU 2 of db1 was preempted by VM web2, running ffmpeg". `gap` is one
// of those that had this cause.
std::string starvation_clause(const Catalog& catalog, const Walked& gap, const Cause& cause);

}  // namespace hvtrace::why
