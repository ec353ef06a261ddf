// What a writer counts by itself. It is in a shared mapping of a file, and so outlives the writer.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace hvtrace::test {

inline constexpr size_t kWritingThreads = 2;

// A thread has produced at least `finished` records, and at most `begun`. The two differ by the record that
// was under way when the thread was killed or stopped, or when its recording ended.
struct ThreadCounts {
  std::atomic<uint64_t> begun;
  std::atomic<uint64_t> finished;
};

using OwnCounts = std::array<ThreadCounts, kWritingThreads>;

}  // namespace hvtrace::test
