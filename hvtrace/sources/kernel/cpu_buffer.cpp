#include "sources/kernel/cpu_buffer.hpp"

extern "C" {
#include <kbuffer.h>
}

#include <array>

#include "base/text.hpp"

namespace hvtrace {

CpuBuffer::CpuBuffer(const TraceBuffers& instance, const std::string& folder)
    : pipe_(instance.open(folder + "/trace_pipe_raw")),
      stats_(instance.open(folder + "/stats")),
      parser_(kbuffer_alloc(KBUFFER_LSIZE_SAME_AS_HOST, KBUFFER_ENDIAN_SAME_AS_HOST), kbuffer_free),
      page_(static_cast<size_t>(::getpagesize())) {
  if (!parser_) throw std::bad_alloc();
}

bool CpuBuffer::read_page() {
  at_first_entry_ = true;
  // An offline CPU gives an error, and has nothing to read.
  return ::read(pipe_.get(), page_.data(), page_.size()) > 0 &&
         kbuffer_load_subbuffer(parser_.get(), page_.data()) == 0;
}

std::optional<CpuBuffer::Entry> CpuBuffer::next_entry() {
  unsigned long long ticks = 0;
  const void* data = std::exchange(at_first_entry_, false) ? kbuffer_read_event(parser_.get(), &ticks)
                                                           : kbuffer_next_event(parser_.get(), &ticks);
  if (data == nullptr) return std::nullopt;
  return Entry{Ticks{ticks},
               {static_cast<const char*>(data), static_cast<size_t>(kbuffer_event_size(parser_.get()))}};
}

uint64_t CpuBuffer::take_lost() {
  std::array<char, 512> buffer;
  const ssize_t got = ::pread(stats_.get(), buffer.data(), buffer.size(), 0);
  if (got <= 0) return 0;
  const std::string_view stats(buffer.data(), static_cast<size_t>(got));
  uint64_t total = 0;
  for (const char* label : {"overrun:", "commit overrun:", "dropped events:"}) {
    total += parse_integer<uint64_t>(word_after(stats, label)).value_or(0);
  }
  const uint64_t before = std::exchange(lost_, total);
  return total - std::min(total, before);
}

}  // namespace hvtrace
