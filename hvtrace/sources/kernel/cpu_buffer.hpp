// One CPU's ftrace ring buffer, read in its binary form.
#pragma once

#include <span>
#include <vector>

#include "sources/kernel/trace_page.hpp"
#include "sources/kernel/tracefs.hpp"

namespace hvtrace {

// Room for the pages that one system call reads.
class PageBatch {
 public:
  PageBatch();

  // Takes pages from a trace_pipe_raw, even a partly filled one. They are valid until the next call. None
  // means that the buffer is empty.
  std::span<const TracePage> read(const Fd& pipe);

 private:
  size_t page_bytes_;
  std::vector<char> bytes_;
  std::vector<TracePage> pages_;
};

// It holds one descriptor, since a machine may have hundreds of CPUs and a recording four buffers for each.
class CpuBuffer {
 public:
  // `folder` is the CPU's, within the instance.
  CpuBuffer(const TraceBuffers& instance, const std::string& folder);

  const Fd& pipe() const { return pipe_; }
  // Nothing more can be read. That leaves take_lost() a descriptor, even if the process has no other.
  void close() { pipe_.reset(); }
  // Entries that the kernel dropped or overwrote since the last call, by its own count. If that cannot be
  // read now, they are left for the next call.
  uint64_t take_lost();

 private:
  Fd pipe_;
  std::string statistics_path_;
  uint64_t lost_ = 0;
};

}  // namespace hvtrace
