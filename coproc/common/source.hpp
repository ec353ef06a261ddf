// A device as a source with its own clock: its queues, its ledger, its samples and its watermark.
#pragma once

#include <atomic>
#include <functional>

#include "common/command.hpp"

namespace hvtrace::coproc {

// `ordinal` counts the earlier devices of the same name, so that equal ones stay apart.
std::string distinct_name(const std::string& name, size_t ordinal);

// Any thread may call it, under any lock: it calls neither a driver nor its owner while it holds its own. It
// is never destroyed, since threads may submit while the process exits.
class Source {
 public:
  // Both run on the SDK's thread, and may do so before the constructor has returned.
  struct Owner {
    // Writes the commands that have finished. The whole trace waits for it.
    std::function<void()> collect;
    // The recording ends: the same, and then gives up the others.
    std::function<void()> finish;
  };
  // A command's times as the driver gave them, or 0: queued, submitted, started and ended.
  using RawTimes = std::array<uint64_t, 4>;

  Source(const std::string& name, const char* category, Owner owner);
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;

  // Finishes every source of this layer, for good. It does nothing in a forked child.
  static void close_all();
  // Has that done at exit, before the exit handlers that a driver has registered so far.
  static void close_all_at_exit();

  bool recording() const { return hvt_source_enabled(source_) != 0; }
  uint32_t recording_number() const { return recording_number_.load(std::memory_order_relaxed); }
  MachineTime recording_since() const { return recording_since_; }

  // Takes the first of name(0), name(1) and so on that is not in use.
  std::shared_ptr<Queue> open_queue(const std::function<std::string(size_t)>& name);
  std::shared_ptr<const NamedEvent> event(const Shape& shape, std::string_view name) {
    return events_.find(source_, shape, name);
  }

  // A command whose span is expected, so that it is counted as lost if the process dies first.
  Command begin(std::shared_ptr<Queue> queue, uint64_t flow);
  // From now on it is expected only if a recording wants that span.
  void name(Command& command, std::shared_ptr<const NamedEvent> span);
  // Each command ends in one of these four, or with its recording. `values` are those of its shape.
  void write(Command& command, DeviceTime start, DeviceTime end, std::span<const hvt_value> values);
  void withdraw(Command& command);
  void lose(Command& command);
  void report_impossible(Command& command, const char* problem, const RawTimes& times = {});
  // For work that is known only by number: so many more records are expected in a queue, or are lost there.
  static void expect_more(const Queue& queue, int64_t count) { hvt_lane_expect(queue.lane, count); }
  static void count_lost(const Queue& queue, uint64_t count) { hvt_lane_lost(queue.lane, count); }
  // Names the first of a queue's commands that are left when the recording ends.
  void report_unfinished(const Command& first, size_t count) const;

  // The device's clock read `time` at some moment between the two.
  void sample(MachineTime before, DeviceTime time, MachineTime after);
  // A span is converted once the clock has a sample after its end.
  bool lacks_sample();

 private:
  void flush();
  void expect(Command& command, bool expected);
  void write_instant(const char* name, std::span<const hvt_field> fields, const hvt_value* values) const;

  const char* category_;
  Owner owner_;
  std::atomic<hvt_source*> source_ = nullptr;
  std::atomic<uint32_t> recording_number_ = 1;
  std::atomic<MachineTime> recording_since_{};
  EventTable events_;

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Queue>> queues_;
  DeviceTime newest_sample_{};
  DeviceTime newest_end_{};
  MachineTime newest_end_seen_{};
  MachineTime promised_{};  // The watermark.
  MachineTime previous_flush_{};
};

}  // namespace hvtrace::coproc
