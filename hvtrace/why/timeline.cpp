#include "why/timeline.hpp"

#include "base/lookup.hpp"

namespace hvtrace::why {
namespace {

// Copies a wake-up, with its request, from one machine's line to another.
WakeupId copy_wakeup(const MachineLine& from, WakeupId id, MachineLine& to) {
  if (id == WakeupId::kNone) return id;
  Wakeup wakeup = from.wakeups[raw(id)];
  wakeup.interrupt = TextId::kNone;
  if (wakeup.request != RequestId::kNone) {
    to.requests.push_back(from.requests[raw(wakeup.request)]);
    wakeup.request = static_cast<RequestId>(to.requests.size() - 1);
  }
  to.wakeups.push_back(wakeup);
  return static_cast<WakeupId>(to.wakeups.size() - 1);
}

}  // namespace

const ThreadLine& Timeline::thread(const ThreadRef& thread) const {
  return found_or_empty(machines[raw(thread.machine)].threads, thread.tid);
}

const std::vector<Turn>& Timeline::turns(MachineId machine, uint32_t cpu) const {
  return found_or_empty(machines[raw(machine)].cpus, cpu);
}

const std::vector<VcpuStretch>& Timeline::vcpu(MachineId machine, uint32_t index) const {
  return found_or_empty(machines[raw(machine)].vcpus, index);
}

std::span<const std::string> Timeline::frames(FramesId id) const {
  return id == FramesId::kNone ? std::span<const std::string>() : stacks[raw(id)];
}

const Wakeup* Timeline::wakeup(MachineId machine, WakeupId id) const {
  return id == WakeupId::kNone ? nullptr : &machines[raw(machine)].wakeups[raw(id)];
}

std::vector<const Wakeup*> Timeline::wakeups_of(const ThreadRef& ref, Period period, size_t most) const {
  std::vector<const Wakeup*> found;
  const std::span<const Stretch> stretches =
      touching(thread(ref).stretches, {period.start - 1ns, period.end});
  for (auto stretch = stretches.rbegin(); stretch != stretches.rend() && found.size() < most; ++stretch) {
    const Wakeup* ending =
        stretch->state == ThreadState::kAsleep ? wakeup(ref.machine, stretch->wakeup) : nullptr;
    if (ending != nullptr && ending->time >= period.start && ending->time <= period.end)
      found.push_back(ending);
  }
  return found;
}

const Stretch* Timeline::sleep_resumed(const ThreadRef& ref, const Wakeup& wakeup) const {
  constexpr Nanos kLongestLook = 10ms;
  constexpr size_t kMostStretches = 16;
  const std::span<const Stretch> next = touching(thread(ref).stretches, {wakeup.time, kNever});
  Nanos ran{};
  for (const Stretch& stretch : next.first(std::min(next.size(), kMostStretches))) {
    if (stretch.state == ThreadState::kAsleep) return stretch.start > wakeup.time ? &stretch : nullptr;
    if (stretch.state != ThreadState::kRunnable) ran += stretch.end - std::max(stretch.start, wakeup.time);
    if (ran > kLongestLook) break;
  }
  return nullptr;
}

void Timeline::shrink_to(Nanos time) {
  for (MachineLine& machine : machines) {
    MachineLine kept;
    for (const auto& [tid, line] : machine.threads) {
      const Stretch* stretch = item_at(line.stretches, time);
      if (stretch == nullptr) continue;
      Stretch& copy = kept.threads[tid].stretches.emplace_back(*stretch);
      copy.wakeup = copy_wakeup(machine, stretch->wakeup, kept);
      copy.frames = FramesId::kNone;
    }
    machine = std::move(kept);
  }
  commands = {};
  labels = {};
  spanless_submissions = {};
  stacks = {};
}

void Timeline::continue_with(const Timeline& later) {
  for (size_t i = 0; i < later.machines.size(); ++i) {
    const MachineLine& from = later.machines[i];
    // In order of time, as the wake-ups must stay.
    std::multimap<Nanos, std::pair<Stretch*, WakeupId>> sleeps;
    for (const auto& [tid, line] : from.threads) {
      const Stretch& next = line.stretches.front();
      std::vector<Stretch>& stretches = machines[i].threads[tid].stretches;
      if (stretches.empty() && next.start <= window.end) {
        stretches.push_back(next);
        stretches.back().start = -kNever;
        stretches.back().wakeup = WakeupId::kNone;
      }
      if (stretches.empty()) continue;
      Stretch& last = stretches.back();
      const bool same_sleep =
          last.state == ThreadState::kAsleep && next.state == last.state && next.end > last.start;
      if (same_sleep && next.wakeup != WakeupId::kNone) {
        sleeps.emplace(from.wakeups[raw(next.wakeup)].time, std::pair(&last, next.wakeup));
      }
    }
    for (const auto& [time, sleep] : sleeps)
      sleep.first->wakeup = copy_wakeup(from, sleep.second, machines[i]);
  }
}

}  // namespace hvtrace::why
