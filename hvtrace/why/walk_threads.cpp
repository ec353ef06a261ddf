// The walk within one kernel: running, waiting for a CPU, and sleeping until something wakes the thread.
#include <fmt/core.h>

#include "base/text.hpp"
#include "why/walker.hpp"

namespace hvtrace::why {
namespace {

constexpr uint32_t kDeepestChain = 24;
// How far back the search for a hand-over goes: among a worker's wake-ups, and from waker to waker.
constexpr size_t kMostHandOvers = 16;
constexpr int kMostHops = 6;

bool is_major_fault(std::span<const std::string> frames) {
  return std::any_of(frames.begin(), frames.end(), [](const std::string& name) {
    return name == "do_swap_page" || name == "filemap_fault";
  });
}

Blame reclaim_on(const std::string& machine) {
  return {Kind::kMemory, machine, "reclaim on " + machine, "",
          "had to free pages first, because memory was short"};
}

}  // namespace

void Walker::thread(const Chain& chain, Period period) {
  const MachineId machine = chain.thread.machine;
  const ThreadLine& line = timeline_.thread(chain.thread);
  const auto by_state = [&](const Chain& link, Period part) {
    overlay(
        part, line.stretches, [&](Period piece, const Stretch& one) { stretch(link, piece, one); },
        [&](Period piece) { unknown(link, piece, "the trace does not show what a thread was doing"); });
  };
  const auto in_reclaim = [&](Period part, const Period& /*reclaim*/) {
    const Blame reclaim = reclaim_on(culprits_.machine_name(machine));
    by_state(chain.inside(reclaim), part);
  };
  unless_paused(chain, machine, period, [&](Period running) {
    where_recorded(chain, machine, running, [&](Period recorded) {
      overlay(recorded, line.reclaiming, in_reclaim, [&](Period part) { by_state(chain, part); });
    });
  });
}

void Walker::stretch(const Chain& chain, Period period, const Stretch& stretch) {
  switch (stretch.state) {
    case ThreadState::kOnCpu: {
      const CpuKey cpu{chain.thread.machine, stretch.cpu};
      const Blame runs = culprits_.itself(Kind::kRunning, chain.thread, "was running");
      on_vcpu(chain, cpu, period, stretch.error, Need::kRunning,
              [&](Period part) { emit(chain, part, runs, "runs"); });
      return add_samples(chain, period, runs);
    }
    case ThreadState::kRunnable:
      return runnable(chain, period, stretch);
    case ThreadState::kAsleep:
      return asleep(chain, period, stretch);
    case ThreadState::kUnknown:
      return unknown(chain, period, "the trace does not show what a thread was doing");
  }
}

void Walker::runnable(const Chain& chain, Period period, const Stretch& stretch) {
  const MachineId machine = chain.thread.machine;
  if (stretch.throttled) {
    const ThreadLine& line = timeline_.thread(chain.thread);
    const std::string& name = culprits_.machine_name(machine);
    const auto vm = culprits_.vm_of(chain.thread);
    const std::string owner = vm ? culprits_.machine_name(*vm) : culprits_.program(chain.thread);
    // Without samples, the sign is a CPU that it left idle.
    if (line.quota_cgroup.empty()) {
      return emit(chain.inferring(), period,
                  {Kind::kQuota, name, "the cgroup of " + owner, "", "had used up its CPU time", true},
                  "is throttled");
    }
    const std::string detail =
        fmt::format("limits {} to {} of CPU time in each {}", owner, format_duration(line.quota.quota),
                    format_duration(line.quota.period));
    return emit(chain, period, {Kind::kQuota, name, "cgroup " + line.quota_cgroup, "", detail, true},
                "is throttled");
  }
  const auto held = [&](Period part, const Turn& turn) {
    const Need need = turn.thread == Tid{0} ? Need::kWaking : Need::kRunning;
    on_vcpu(chain, {machine, stretch.cpu}, part, stretch.error, need,
            [&](Period piece) { held_by(chain, piece, turn.thread, stretch.cpu); });
  };
  overlay(period, timeline_.turns(machine, stretch.cpu), held,
          [&](Period part) { held_by(chain, part, kNoTid, kNoCpu); });
}

void Walker::held_by(const Chain& chain, Period period, Tid holder_tid, uint32_t cpu) {
  const ThreadRef holder{chain.thread.machine, holder_tid};
  const std::string& machine = culprits_.machine_name(holder.machine);
  const std::optional<MachineId> vm = culprits_.vm_of(chain.thread);
  const Kind kind = vm ? Kind::kPreempted : Kind::kCpuWait;
  if (holder_tid == kNoTid)
    return unknown(chain, period, "the trace does not show which CPU a thread waited for");
  // The thread is on its way in.
  if (holder_tid == Tid{0} || holder == chain.thread) {
    if (vm) return emit(chain, period, culprits_.hypervisor(*vm, "was waking up"), "wakes up");
    return emit(chain, period, culprits_.itself(Kind::kRunning, chain.thread, "was running"), "wakes up");
  }
  const NamedThread named = culprits_.named(holder);
  const std::optional<MachineId> holders_vm = culprits_.vm_of(holder);
  const std::string action =
      fmt::format("waits for CPU {}, which {} has", cpu,
                  holders_vm && holders_vm != vm ? "VM " + culprits_.machine_name(*holders_vm) : named.name);
  if (vm && holders_vm == vm) {
    return emit(chain, period, culprits_.hypervisor(*vm, "had its own threads compete for a host CPU"),
                action);
  }

  const std::string detail =
      vm ? fmt::format("kept {} waiting for a CPU of the host", culprits_.machine_name(*vm))
         : fmt::format("kept {} waiting for a CPU on {}", culprits_.program(chain.thread), machine);
  const Blame blame = culprits_.rival(kind, holder, chain.thread, detail);
  const Fill plainly = [&](Period part) { emit(chain, part, blame, action); };
  if (const VcpuInfo* other = culprits_.vcpu_of(holder)) {
    const auto by_guests_thread = [&](Period part, const Turn& turn) {
      const ThreadRef inside{other->machine, turn.thread};
      if (turn.thread <= Tid{0}) return plainly(part);
      // A VM is not to blame for being traced.
      if (culprits_.is_hvtrace(inside))
        return emit(chain, part, culprits_.itself(kind, inside, detail), action);
      Blame named_blame = blame;
      named_blame.member = ", running " + culprits_.program(inside);
      emit(chain, part, named_blame, action);
    };
    return overlay(
        period, overview_.machine(other->machine).gaps, [&](Period part, const Gap&) { plainly(part); },
        [&](Period part) {
          overlay(part, timeline_.turns(other->machine, other->index), by_guests_thread, plainly);
        });
  }
  // A CPU that is busy with reclaim is short of memory, whoever does the work.
  const auto reclaims = [&](Period part, const Period& /*reclaim*/) {
    emit(chain, part, reclaim_on(machine), action);
  };
  if (!vm && culprits_.is_kswapd(holder)) return reclaims(period, period);
  if (vm) return plainly(period);
  overlay(period, timeline_.thread(holder).reclaiming, reclaims, plainly);
}

void Walker::asleep(const Chain& awake, Period period, const Stretch& stretch) {
  Chain chain = awake;
  chain.asleep = true;
  if (stretch.frames != FramesId::kNone) chain.frames = stretch.frames;
  const std::string& machine = culprits_.machine_name(chain.thread.machine);
  const Blame fault{Kind::kMemory, machine, "a page fault on " + machine, "",
                    "had to read its page from disk"};
  if (is_major_fault(timeline_.frames(stretch.frames))) chain = chain.inside(fault);

  const Wakeup* wakeup = timeline_.wakeup(chain.thread.machine, stretch.wakeup);
  if (wakeup != nullptr && wakeup->reason != WakeReason::kUnknown) return woken(chain, period, *wakeup);
  if (const BlockRequest* request = stretch.blocked ? own_request(chain.thread, period) : nullptr) {
    return disk(chain.inferring(), period, request, nullptr);
  }
  const Coverage& coverage = overview_.machine(chain.thread.machine);
  unknown(chain, period,
          !coverage.has(kWakings) ? fmt::format("the trace has no wake-ups of {}", machine)
          : wakeup != nullptr && !coverage.has(kInterrupts)
              ? fmt::format("the trace has no interrupts of {}", machine)
          : wakeup == nullptr && stretch.end == kNever ? "a thread was still asleep when the trace ended"
                                                       : "the trace does not show what woke a thread");
}

// With no context in the record, the waker may only have been interrupted by a timer. It is believed if it
// belongs with the sleeper, or if the sleeper had woken it.
bool Walker::are_related(const ThreadRef& thread, const Wakeup& wakeup) const {
  const ThreadRef waker{thread.machine, wakeup.waker};
  if (culprits_.program(waker) == culprits_.program(thread) || culprits_.is_relay(waker)) return true;
  const auto earlier = timeline_.wakeups_of(waker, {-kNever, wakeup.time}, kMostHandOvers);
  return std::any_of(earlier.begin(), earlier.end(), [&](const Wakeup* one) {
    return one->waker == thread.tid && one->reason == WakeReason::kThreadOrTimer;
  });
}

void Walker::woken(const Chain& chain, Period period, const Wakeup& wakeup) {
  const MachineId machine = chain.thread.machine;
  switch (wakeup.reason) {
    case WakeReason::kThread:
      return follow(chain, period, {machine, wakeup.waker}, wakeup.time);
    case WakeReason::kThreadOrTimer:
      if (are_related(chain.thread, wakeup))
        return follow(chain.inferring(), period, {machine, wakeup.waker}, wakeup.time);
      return unknown(chain, period, "the trace does not say whether a thread or a timer ended a sleep");
    case WakeReason::kTimer:
      return timer(chain, period, wakeup);
    case WakeReason::kDisk: {
      const std::vector<BlockRequest>& requests = timeline_.machines[raw(machine)].requests;
      return disk(chain, period,
                  wakeup.request == RequestId::kNone ? nullptr : &requests[raw(wakeup.request)], &wakeup);
    }
    case WakeReason::kNetwork:
    case WakeReason::kDevice:
      return channel(chain, period, wakeup);
    case WakeReason::kUnknown:
      return unknown(chain, period, "the trace does not show what woke a thread");
  }
}

// Since when, within the period, a thread has been at one job: one sleep of its own, or work in which it
// answered nobody. Nothing if it was idle at any time in the period.
std::optional<Nanos> Walker::start_of_job(const ThreadRef& thread, Period period) const {
  const std::span<const Stretch> stretches = touching(timeline_.thread(thread).stretches, period);
  if (stretches.empty()) return std::nullopt;
  if (stretches.size() == 1 && stretches.front().state == ThreadState::kAsleep) {
    const Wakeup* end = timeline_.wakeup(thread.machine, stretches.front().wakeup);
    if (end != nullptr && (end->reason == WakeReason::kTimer || end->reason == WakeReason::kDisk))
      return period.start;
  }
  const auto is_busy = [](const Stretch& stretch) {
    return stretch.state == ThreadState::kAsleep ? stretch.blocked : stretch.state != ThreadState::kUnknown;
  };
  if (!std::ranges::all_of(stretches, is_busy)) return std::nullopt;
  const std::vector<Wakeup>& wakeups = timeline_.machines[raw(thread.machine)].wakeups;
  auto wakeup = std::make_reverse_iterator(std::ranges::lower_bound(wakeups, period.end, {}, &Wakeup::time));
  for (; wakeup != wakeups.rend() && wakeup->time > period.start; ++wakeup) {
    if (wakeup->waker == thread.tid && wakeup->reason == WakeReason::kThread &&
        !culprits_.is_relay({thread.machine, wakeup->woken}))
      return wakeup->time;
  }
  return period.start;
}

// A wait with a time-out looks like a sleep on a timer. But if the thread then goes straight on waiting for
// another, the timer made no difference for as long as that one has been at its job.
std::optional<Walker::Holder> Walker::outlasting_holder(const ThreadRef& thread, const Wakeup& timeout,
                                                        Nanos since) const {
  const Wakeup* wakeup = &timeout;
  for (int timeouts = 0; timeouts < kMostHops; ++timeouts) {
    const Stretch* sleep = timeline_.sleep_resumed(thread, *wakeup);
    wakeup = sleep != nullptr ? timeline_.wakeup(thread.machine, sleep->wakeup) : nullptr;
    if (wakeup == nullptr) break;
    if (wakeup->reason == WakeReason::kTimer) continue;
    if (wakeup->reason != WakeReason::kThread) break;
    const ThreadRef holder{thread.machine, wakeup->waker};
    const std::optional<Nanos> start = start_of_job(holder, {since, sleep->start + 1ns});
    return start ? std::optional(Holder{holder, *start}) : std::nullopt;
  }
  return std::nullopt;
}

void Walker::timer(const Chain& chain, Period period, const Wakeup& wakeup) {
  const MachineId machine = chain.thread.machine;
  const Nanos error = error_at(chain.thread, wakeup.time);
  // KVM's word that a page has come is also an interrupt with no handler record.
  if (page_came(machine, wakeup, error))
    return emit(chain.inferring(), period, paged_out(machine), "waits for a page");
  const Stretch* sleep = item_at(timeline_.thread(chain.thread).stretches, wakeup.time - 1ns);
  const auto holder = sleep != nullptr ? outlasting_holder(chain.thread, wakeup, sleep->start) : std::nullopt;

  const Chain* sleeper = &chain;
  while (sleeper->waiter != nullptr && culprits_.is_relay(sleeper->thread)) sleeper = sleeper->waiter;
  const Fill sleeps = [&](Period part) {
    emit(chain, part, culprits_.itself(Kind::kTimer, sleeper->thread, "slept on a timer"),
         "sleeps on a timer");
  };
  // Only from when the timer was due does the sleeper need a vCPU.
  const Nanos due = interrupt_due(machine, wakeup, error);
  const Fill by_timer = [&](Period part) {
    if (due == wakeup.time) {
      return cut_at(part, held_back_since(machine, wakeup, error), sleeps, [&](Period doubtful) {
        unknown(chain, doubtful,
                "a timer came due while its vCPU was preempted, and the trace does not show when");
      });
    }
    cut_at(part, due, sleeps, [&](Period late) {
      on_vcpu(chain, {machine, wakeup.cpu}, late, error, Need::kWaking, sleeps);
    });
  };
  if (!holder || chain.has(holder->thread) || chain.depth >= kDeepestChain) return by_timer(period);
  cut_at(period, holder->since, by_timer,
         [&](Period part) { thread(chain.then(holder->thread).inferring(), part); });
}

// The wake-up by which the work of `chain` reached a worker or an event loop, through other threads. What the
// worker did or waited for before that has nothing to do with it.
const Wakeup* Walker::hand_over(const Chain& chain, const ThreadRef& worker, Period period) const {
  if (worker.machine != chain.thread.machine) return nullptr;
  const auto earlier = timeline_.wakeups_of(chain.thread, {-kNever, period.start}, 1);
  const Nanos since = earlier.empty() ? -kNever : earlier.front()->time;
  for (const Wakeup* candidate : timeline_.wakeups_of(worker, period, kMostHandOvers)) {
    // A hypervisor is awake while its guest waits, and also wakes a peer by reading a part of its reply.
    if (candidate->waker == chain.thread.tid && culprits_.vm_of(chain.thread)) continue;
    const Wakeup* hop = candidate;
    for (int hops = 0; hop != nullptr && hop->reason == WakeReason::kThread && hops < kMostHops; ++hops) {
      if (hop->waker == chain.thread.tid) return candidate;
      if (hop->waker == worker.tid) break;
      const auto before =
          timeline_.wakeups_of({worker.machine, hop->waker}, {since, hop->time}, kMostHandOvers);
      const auto by_thread = std::find_if(before.begin(), before.end(),
                                          [](auto* one) { return one->reason == WakeReason::kThread; });
      hop = by_thread == before.end() ? nullptr : *by_thread;
    }
  }
  return nullptr;
}

void Walker::follow(const Chain& chain, Period period, const ThreadRef& waker, Nanos time) {
  const std::optional<MachineId> vm = culprits_.vm_of(waker);
  const bool enters_vm = vm && vm != culprits_.vm_of(chain.thread);
  if ((chain.has(waker) && !enters_vm) || chain.depth >= kDeepestChain) {
    return unknown(chain, period, "a chain of wake-ups had no end");
  }
  if (enters_vm) return from_vm(chain, period, *vm, waker, time);

  const Chain next = chain.then(waker);
  const bool relays = culprits_.is_relay(waker);
  const std::vector<const Wakeup*> last = timeline_.wakeups_of(waker, {period.start, time}, 1);
  const Wakeup* taken =
      relays && !last.empty() ? last.front() : hand_over(chain, waker, {period.start, time});
  if (taken == nullptr) return thread(next, period);
  const auto works = [&](Period part) {
    if (!relays || taken->reason != WakeReason::kDisk) return thread(next, part);
    const std::vector<BlockRequest>& requests = timeline_.machines[raw(waker.machine)].requests;
    const Blame completion = slow_disk(
        waker.machine, taken->request == RequestId::kNone ? nullptr : &requests[raw(taken->request)]);
    thread(next.inside(completion), part);
  };
  cut_at(
      period, taken->time, [&](Period part) { woken(next, part, *taken); }, works);
}

}  // namespace hvtrace::why
