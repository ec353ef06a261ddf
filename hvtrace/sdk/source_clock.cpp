#include "sdk/source_clock.hpp"

#include <algorithm>
#include <utility>

#include "base/machine_clock.hpp"
#include "wire/local_messages.hpp"

namespace hvtrace::sdk {

Ticks SourceClock::extend(uint64_t reading) {
  if (!extends_.load(std::memory_order_acquire)) return Ticks{reading};
  const std::lock_guard lock(mutex_);
  return extender_.extend(Ticks{reading}, continuous_now());
}

void SourceClock::add_sample(ClockSample sample, std::optional<uint64_t> restarts) {
  const std::lock_guard lock(mutex_);
  if (restarts && *restarts != restarts_) return;
  sample = extender_.extend(sample);
  if (sample.restarted) extends_ = true;
  restart_pending_ |= sample.restarted;
  if (restart_pending_ && !sample.restarted) {
    // Samples come in any order, and the mark of a restart belongs on the new counter's lowest.
    const auto marked = std::find_if(samples_.rbegin(), samples_.rend(),
                                     [](const ClockSample& earlier) { return earlier.restarted; });
    if (marked != samples_.rend() && sample.reading < marked->reading)
      std::swap(sample.restarted, marked->restarted);
  }
  if (samples_.size() == local::kMaxSamplesPerRound) {
    // Keeps the tighter of each two.
    for (size_t i = 0; i < samples_.size() / 2; ++i) {
      const ClockSample& a = samples_[2 * i];
      const ClockSample& b = samples_[2 * i + 1];
      samples_[i] = a.restarted || (!b.restarted && a.after - a.before < b.after - b.before) ? a : b;
    }
    samples_.resize(samples_.size() / 2);
  }
  samples_.push_back(sample);
}

void SourceClock::restart() {
  const std::lock_guard lock(mutex_);
  extender_.restart();
  ++restarts_;
  extends_ = true;
}

std::vector<ClockSample> SourceClock::take_samples() {
  const std::lock_guard lock(mutex_);
  restart_pending_ = false;
  return std::exchange(samples_, {});
}

}  // namespace hvtrace::sdk
