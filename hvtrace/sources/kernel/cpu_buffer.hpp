// One CPU's ftrace ring buffer, read in its binary form.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/units.hpp"
#include "sources/kernel/tracefs.hpp"

struct kbuffer;

namespace hvtrace {

class CpuBuffer {
 public:
  struct Entry {
    Ticks ticks;
    std::string_view bytes;  // Valid until the next read_page().
  };

  // `folder` is the CPU's, within the instance.
  CpuBuffer(const TraceBuffers& instance, const std::string& folder);

  // Takes the next page, even a partly filled one. False if the buffer is empty.
  bool read_page();
  std::optional<Entry> next_entry();

  // Entries that the kernel dropped or overwrote since the last call, by its own count.
  uint64_t take_lost();

 private:
  Fd pipe_;
  Fd stats_;
  std::shared_ptr<kbuffer> parser_;
  std::vector<char> page_;
  bool at_first_entry_ = false;
  uint64_t lost_ = 0;
};

}  // namespace hvtrace
