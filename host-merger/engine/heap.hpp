// The allocator's settings for a process that merges.
#pragma once

#include <malloc.h>

namespace hvtrace {

// Each round frees megabytes of chunks, which the next round allocates again. By default glibc gives them
// back to the kernel in between, and the page faults then cost more than the merging.
inline void keep_freed_memory() {
  ::mallopt(M_TRIM_THRESHOLD, 32 << 20);
  ::mallopt(M_MMAP_THRESHOLD, 4 << 20);
}

// For a command that reads files and then ends. A trace of many sources or threads has tables of many
// megabytes, which are copied as they change. This is the largest block that glibc will reuse.
inline void keep_freed_tables() { ::mallopt(M_MMAP_THRESHOLD, 32 << 20); }

}  // namespace hvtrace
