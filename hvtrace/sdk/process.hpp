#pragma once

namespace hvtrace::sdk {

// Makes fork() safe for every source. Any thread, any number of times.
void watch_for_fork();

}  // namespace hvtrace::sdk
