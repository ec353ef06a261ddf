// Wakes the collector when one of the kernel's buffers has filled to a mark, so that no timer has to look.
#pragma once

#include "base/event_loop.hpp"

namespace hvtrace {

// The share of a buffer at which the kernel wakes its reader. The rest is the time that the reader has.
inline constexpr size_t kWakePercent = 12;

// Kernels before 6.1 ignore the mark and wake a reader for any entry. The watch notices wake-ups that find
// little to read, and then gives up for good.
class FillWatch {
 public:
  FillWatch(EventLoop& loop, std::function<void()> on_filled)
      : loop_(loop), on_filled_(std::move(on_filled)) {}

  // Starts to watch these trace_pipe_raw files, which must stay open until pause(). Returns false if the
  // caller has to use a timer instead. `buffer_pages` is the size of the smallest buffer.
  bool watch(const std::vector<int>& pipes, size_t buffer_pages);
  bool watching() const { return !subscriptions_.empty(); }
  void pause() { subscriptions_.clear(); }
  // After each reading of the buffers, with the most pages that one of them had.
  void note_read(size_t pages);

 private:
  EventLoop& loop_;
  std::function<void()> on_filled_;
  std::vector<EventLoop::Handle> subscriptions_;
  size_t mark_pages_ = 0;
  bool woken_ = false;
  int false_alarms_ = 0;  // In a row.
};

}  // namespace hvtrace
