#include "model/thread_states.hpp"

namespace hvtrace {

void ThreadTracker::update(const Event& event, const EventRole& role) {
  const LaneSpec& lane = catalog_.lane(event.lane).spec;
  if (lane.kind != LaneKind::kCpu || role.marker) return;
  const MachineId machine = catalog_.source_of(event.lane).machine;
  const auto enter = [&](Tid tid, ThreadState state, uint32_t cpu) {
    Thread& thread = threads_[thread_key(machine, tid)];
    if (thread.state == state && thread.cpu == cpu) return;
    thread = {state, cpu};
    on_change_({machine, tid, state, cpu, event, role});
  };

  if (role.switches) {
    const bool runnable = role.switches->leaves_runnable(event);
    enter(event.tid, runnable ? ThreadState::kRunnable : ThreadState::kAsleep, lane.cpu);
    if (const Tid next = role.switches->next_thread(event); next != event.tid) {
      enter(next, ThreadState::kOnCpu, lane.cpu);
    }
    return;
  }
  // A thread that writes a record runs, even if its switch in was lost.
  enter(event.tid, ThreadState::kOnCpu, lane.cpu);
  if (role.migrates) {
    const Tid moved = tid_in(event, role.migrates->thread);
    const auto found = threads_.find(thread_key(machine, moved));
    const auto cpu = static_cast<uint32_t>(event.payload[role.migrates->cpu]);
    if (found == threads_.end() || found->second.state == ThreadState::kRunnable) {
      enter(moved, ThreadState::kRunnable, cpu);
    }
  }
  if (!role.wakes) return;
  // The kernel also reports wakings of threads that have not left their CPU yet.
  const Tid woken = role.wakes->woken_thread(event);
  const auto found = threads_.find(thread_key(machine, woken));
  if (found == threads_.end()) {
    const auto& target = role.wakes->target_cpu;
    enter(woken, ThreadState::kRunnable, target ? static_cast<uint32_t>(event.payload[*target]) : lane.cpu);
  } else if (found->second.state == ThreadState::kAsleep) {
    enter(woken, ThreadState::kRunnable, found->second.cpu);
  }
}

void ThreadTracker::forget(MachineId machine) {
  std::erase_if(threads_, [&](const auto& entry) { return entry.first >> 32 == raw(machine); });
}

}  // namespace hvtrace
