// A source's own clock: its samples, and its ticks with wraps and restarts taken out.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "clock/tick_extender.hpp"

namespace hvtrace::sdk {

// Any thread. The mutex is a leaf.
class SourceClock {
 public:
  explicit SourceClock(const ClockSpec& spec) : extender_(spec), extends_(spec.bits < 64) {}

  Ticks extend(uint64_t reading);
  // With `restarts`, from before the reading was made, the sample is dropped if there has been another since:
  // it may be of either counter.
  void add_sample(ClockSample sample, std::optional<uint64_t> restarts = std::nullopt);
  uint64_t restarts() const { return restarts_; }
  void restart();
  std::vector<ClockSample> take_samples();

 private:
  std::mutex mutex_;
  TickExtender extender_;
  // False while readings can be used as they are, so that writing takes no lock.
  std::atomic<bool> extends_;
  std::atomic<uint64_t> restarts_ = 0;
  std::vector<ClockSample> samples_;
  bool restart_pending_ = false;  // One of samples_ is marked as a restart.
};

}  // namespace hvtrace::sdk
