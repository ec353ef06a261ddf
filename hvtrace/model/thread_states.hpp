// The one tracker of thread states: whether each thread runs, could run or sleeps, by its machine's
// scheduler.
#pragma once

#include <functional>
#include <unordered_map>

#include "model/event_roles.hpp"

namespace hvtrace {

enum class ThreadState : uint8_t { kUnknown, kOnCpu, kRunnable, kAsleep };

struct ThreadChange {
  MachineId machine;
  Tid tid;
  ThreadState state;
  uint32_t cpu;  // The one that it runs on, waits for, or last ran on.
  // The switch, the waking or the migration. For a thread whose switch in was not reported, its first record
  // on that CPU.
  const Event& cause;
  const EventRole& role;
};

class ThreadTracker {
 public:
  ThreadTracker(const Catalog& catalog, std::function<void(const ThreadChange&)> on_change)
      : catalog_(catalog), on_change_(std::move(on_change)) {}

  // Takes the whole stream, in order.
  void update(const Event& event, const EventRole& role);
  // After a loss, nothing that it knew of this machine's threads still holds.
  void forget(MachineId machine);

 private:
  struct Thread {
    ThreadState state = ThreadState::kUnknown;
    uint32_t cpu = 0;
  };

  const Catalog& catalog_;
  std::function<void(const ThreadChange&)> on_change_;
  std::unordered_map<uint64_t, Thread> threads_;  // By thread_key().
};

}  // namespace hvtrace
