// The CPUs that need a buffer. A machine may have hundreds that are possible and only a few online.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/handles.hpp"

namespace hvtrace {

class OnlineCpus {
 public:
  OnlineCpus();

  // Reads the kernel's list again, with one system call. Returns whether it has changed.
  bool refresh();
  // Where the kernel's list cannot be read, every CPU counts as online.
  bool has(uint32_t cpu) const;
  std::vector<uint32_t> among(std::vector<uint32_t> cpus) const;

 private:
  Fd file_;
  std::string listed_;  // As in "0-3,8".
};

// `bytes`, halved until that many `buffers` take at most half of the memory that is available. The kernel
// cannot reclaim a buffer, and would kill programs to make room for it.
size_t affordable_buffer_bytes(size_t bytes, size_t buffers);

}  // namespace hvtrace
