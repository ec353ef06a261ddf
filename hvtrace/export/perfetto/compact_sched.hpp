// Perfetto's columns for a CPU's switches and wake-ups. They are smaller than events, and are the only way to
// say that a wake-up came from an interrupt.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <unordered_map>

#include "export/perfetto/message.hpp"

namespace hvtrace::perfetto {

// For one bundle. The reader takes the thread that leaves, and the one that wakes, from the switch before.
class CompactSched {
 public:
  struct Thread {
    std::string_view name;
    uint64_t id;
    uint64_t priority;
  };

  void add_switch(uint64_t time, uint64_t previous_state, const Thread& next);
  // `flags` are the tracepoint's common ones. Either all wake-ups of a bundle have them, or none.
  void add_waking(uint64_t time, const Thread& woken, uint64_t cpu, std::optional<uint32_t> flags);
  bool takes_waking(bool with_flags) const;

  size_t size() const { return bytes_; }
  // Adds it as a field of the bundle, unless it is empty, and starts anew.
  void move_to(Message& bundle);

 private:
  // By their field numbers.
  enum Column : Tag {
    kSwitchTime = 1,
    kState,
    kNext,
    kNextPriority,
    kNames,
    kNextName,
    kWakingTime,
    kWoken,
    kTargetCpu,
    kWokenPriority,
    kWokenName,
    kFlags,
  };

  void add(Column column, uint64_t value);
  uint64_t index_of(const Thread& thread);

  std::array<ByteBuffer, kFlags + 1> columns_;
  std::vector<std::string> names_;
  std::unordered_map<uint64_t, size_t> latest_names_;  // By thread.
  uint64_t switch_time_ = 0;
  uint64_t waking_time_ = 0;
  size_t bytes_ = 0;
};

}  // namespace hvtrace::perfetto
