// The call sites of <hvtrace/trace.hpp>. Each keeps its own copy of the filter's verdict.
#pragma once

#include "sdk/source.hpp"

namespace hvtrace::sdk {

void update_sites(const hvt_source& source);
std::vector<std::string> site_names();

std::mutex& sites_mutex();
// With that mutex held.
void reset_sites_in_child();

}  // namespace hvtrace::sdk
