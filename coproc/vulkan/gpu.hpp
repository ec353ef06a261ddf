// A physical device: one source for all the instances and logical devices that a program makes for it.
#pragma once

#include <list>

#include "vulkan/batch.hpp"

namespace hvtrace::vulkan {

// Any thread. It never waits for the GPU, and is never destroyed.
class Gpu {
 public:
  // The same one for the same name.
  static Gpu& named(const std::string& name, double period_ns, uint32_t valid_bits);

  coproc::Source& source() { return source_; }

  // While a logical device that can read the clock is there, it is read.
  void add_clock_reader(const Driver& driver);
  void remove_clock_reader(const Driver& driver);
  PendingBatches& add_queue();
  void remove_queue(PendingBatches& queue);

  // Before each submission, so that its start has a sample near it.
  void prepare();
  void track(PendingBatches& queue, std::span<Batch> batches);
  // Work is likely to have just ended, so this is the time to see it.
  void collect_after_wait();
  // After this, no batch that has ended holds on to its page.
  void collect();

 private:
  Gpu(const std::string& name, double period_ns, uint32_t valid_bits);

  void flush();
  void finish();
  bool collect_locked();
  void read_clock(MachineTime unless_since);

  std::mutex mutex_;
  GpuClock clock_;
  std::vector<const Driver*> clock_readers_;
  std::atomic<MachineTime> last_reading_{};
  std::list<PendingBatches> queues_;
  coproc::Source source_;  // Last, since it calls back at once.
};

}  // namespace hvtrace::vulkan
