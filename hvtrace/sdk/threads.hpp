// A lane for each thread of the process, and the way of a record onto it.
#pragma once

#include "sdk/source.hpp"

namespace hvtrace::sdk {

// Once, before any thread writes.
void watch_for_thread_ends();
// Returns whether the fork was made by a signal handler that interrupted this thread's write.
bool forget_lane_in_child();

// In another pid namespace, waits a short while for the collector to look up the lane's thread, or with null
// all threads. It cannot once they have ended.
void await_identity(hvt_source& source, const hvt_lane* lane);

}  // namespace hvtrace::sdk
