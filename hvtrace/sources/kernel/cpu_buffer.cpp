#include "sources/kernel/cpu_buffer.hpp"

#include <sys/uio.h>

#include <algorithm>
#include <array>

#include "base/files.hpp"
#include "base/text.hpp"

namespace hvtrace {
namespace {

constexpr size_t kBatchBytes = size_t{64} << 10;
constexpr size_t kMaxBatchPages = 16;

static_assert(sizeof(long) == 8, "TracePage knows only the pages of 64-bit kernels");

}  // namespace

PageBatch::PageBatch()
    : page_bytes_(static_cast<size_t>(::getpagesize())),
      bytes_(std::clamp(kBatchBytes, page_bytes_, kMaxBatchPages * page_bytes_)) {}

// The kernel gives one page for each read, and treats each part of a readv as a read.
std::span<const TracePage> PageBatch::read(const Fd& pipe) {
  std::array<iovec, kMaxBatchPages> parts;
  const size_t count = bytes_.size() / page_bytes_;
  for (size_t i = 0; i < count; ++i) parts[i] = {&bytes_[i * page_bytes_], page_bytes_};
  // An offline CPU gives an error, and has nothing to read.
  const auto got =
      static_cast<size_t>(std::max<ssize_t>(0, ::readv(pipe.get(), parts.data(), static_cast<int>(count))));
  pages_.clear();
  for (size_t at = 0; at < got; at += page_bytes_) {
    if (const auto page = TracePage::parse({&bytes_[at], std::min(page_bytes_, got - at)}))
      pages_.push_back(*page);
  }
  return pages_;
}

CpuBuffer::CpuBuffer(const TraceBuffers& instance, const std::string& folder)
    : pipe_(instance.open(folder + "/trace_pipe_raw")),
      statistics_path_(instance.path() + "/" + folder + "/stats") {}

uint64_t CpuBuffer::take_lost() {
  const std::optional<std::string> stats = read_file(statistics_path_);
  if (!stats) return 0;
  uint64_t total = 0;
  for (const char* label : {"overrun:", "commit overrun:", "dropped events:"}) {
    total += parse_integer<uint64_t>(word_after(*stats, label)).value_or(0);
  }
  const uint64_t before = std::exchange(lost_, total);
  return total - std::min(total, before);
}

}  // namespace hvtrace
