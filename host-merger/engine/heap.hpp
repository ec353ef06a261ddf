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

}  // namespace hvtrace
