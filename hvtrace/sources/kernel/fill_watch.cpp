#include "sources/kernel/fill_watch.hpp"

#include <unistd.h>

#include "base/error.hpp"

namespace hvtrace {
namespace {

// Below this, a real wake-up cannot be told from a false one.
constexpr size_t kLeastMarkPages = 6;
// One can happen anywhere: a flush may empty the buffer between the wake-up and its callback.
constexpr int kMaxFalseAlarms = 16;

}  // namespace

bool FillWatch::watch(const std::vector<int>& pipes, size_t buffer_pages) {
  pause();
  mark_pages_ = buffer_pages * kWakePercent / 100;
  if (mark_pages_ < kLeastMarkPages || false_alarms_ >= kMaxFalseAlarms) return false;
  // Watching takes a second descriptor for each pipe. Half of all are left for programs, guests and files.
  if (2 * std::ssize(pipes) > ::sysconf(_SC_OPEN_MAX) / 2) return false;
  try {
    for (const int pipe : pipes) {
      subscriptions_.push_back(loop_.on_readable(pipe, [this] {
        woken_ = true;
        on_filled_();
      }));
    }
  } catch (const Error&) {
    // There are too few descriptors left.
    false_alarms_ = kMaxFalseAlarms;
    pause();
  }
  return watching();
}

void FillWatch::note_read(size_t pages) {
  if (!std::exchange(woken_, false)) return;
  false_alarms_ = pages < mark_pages_ / 2 ? false_alarms_ + 1 : 0;
  if (false_alarms_ >= kMaxFalseAlarms) pause();
}

}  // namespace hvtrace
