// Fetches memory that is about to be written.
#pragma once

#include <cstddef>
#include <cstdint>

namespace hvtrace {

// The address need not be valid. Unless told to build for newer processors, GCC's builtin fetches the line
// only for reading on x86-64, and the write must then wait to take it from the core that read it last.
inline void prefetch_for_writing(const void* base, size_t bytes_ahead) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(base) + bytes_ahead;
#ifdef __x86_64__
  asm("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(reinterpret_cast<const void*>(address), 1);
#endif
}

}  // namespace hvtrace
