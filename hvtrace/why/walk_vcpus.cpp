// The walk from a guest into the host, where the guest needs a vCPU.
#include <fmt/core.h>

#include "base/text.hpp"
#include "why/walker.hpp"

namespace hvtrace::why {
namespace {

// A guest's thread that was on its CPU this briefly is believed with no word from the host.
constexpr Nanos kBriefRun = 2ms;
// A guest is getting its memory back if it waited for so many pages within this long before or after.
constexpr ptrdiff_t kManyPages = 8;
constexpr Nanos kPagingReach = 1s;

bool is_page_fault(std::string_view exit) { return exit == "npf" || exit == "EPT_VIOLATION"; }
bool is_pause_loop(std::string_view exit) { return exit == "pause" || exit == "PAUSE_INSTRUCTION"; }

bool is_spin_function(std::string_view name) {
  return name.find("spin_lock_slowpath") != std::string_view::npos || name.starts_with("smp_call_function") ||
         name == "osq_lock" || name == "mutex_spin_on_owner" || name == "rwsem_spin_on_owner";
}

}  // namespace

Nanos Walker::error_at(const ThreadRef& thread, Nanos time) const {
  const Stretch* stretch = item_at(timeline_.thread(thread).stretches, time);
  return stretch != nullptr ? stretch->error : 0ns;
}

// With a bound near the slice's own length, nothing on the host can be matched with it.
bool Walker::sees_host_of(const CpuKey& cpu, Nanos time, Nanos error) const {
  return culprits_.vcpu(cpu.first, cpu.second, time) != nullptr &&
         overview_.machine(kHostMachine).has(kSwitches) &&
         error <= std::max<Nanos>(subject_length_ / 4, kBriefRun);
}

Blame Walker::paged_out(MachineId vm) const {
  return {Kind::kMemory, culprits_.machine_name(kHostMachine), "the memory of " + culprits_.machine_name(vm),
          "", "had been paged out on the host"};
}

// A guest cannot tell running from being preempted. The host's count of its vCPU's waits can clear it.
void Walker::unseen_vcpu(const Chain& chain, const CpuKey& cpu, Period period, Need need, const Fill& fill) {
  if (need == Need::kWaking) return fill(period);
  const std::string& name = culprits_.machine_name(cpu.first);
  const auto& waits = overview_.facts().vm(cpu.first).vcpu_waits;
  if (const auto found = waits.find(cpu.second); found != waits.end()) {
    const std::vector<VmFacts::WaitSample>& samples = found->second;
    const auto after = std::partition_point(samples.begin(), samples.end(),
                                            [&](auto& one) { return one.time < period.end; });
    const auto before =
        std::partition_point(samples.begin(), after, [&](auto& one) { return one.time <= period.start; });
    if (before != samples.begin() && after != samples.end()) {
      const Nanos waited = after->waited - before[-1].waited;
      if (waited < length_of(period) / 2 || waited < (after->time - before[-1].time) / 3) return fill(period);
      return unknown(
          chain, period,
          fmt::format("{} was kept waiting on the host, and the trace does not show by whom", name));
    }
  }
  if (length_of(period) <= kBriefRun) return fill(period);
  unknown(chain, period,
          overview_.machine(kHostMachine).has(kSwitches)
              ? fmt::format("the clock of {} is too uncertain to match it with the host", name)
              : fmt::format("with no scheduler events of the host, {} may have run or been preempted", name));
}

void Walker::on_vcpu(const Chain& chain, const CpuKey& cpu, Period period, Nanos error, Need need,
                     const Fill& fill) {
  const VcpuInfo* info = culprits_.vcpu(cpu.first, cpu.second, period.start);
  if (need == Need::kRunning && length_of(period) > kBriefRun &&
      culprits_.runs_elsewhere(cpu.first, period.start)) {
    return unknown(chain, period,
                   fmt::format("{} ran on another host, which may have kept it waiting",
                               culprits_.machine_name(cpu.first)));
  }
  if (info == nullptr) return fill(period);
  if (!sees_host_of(cpu, period.start, error)) return unseen_vcpu(chain, cpu, period, need, fill);
  const Chain host = chain.then({kHostMachine, info->thread});
  const std::vector<VcpuStretch>& states = timeline_.vcpu(cpu.first, cpu.second);
  // A guest halts under a thread only to wait for a lock that another vCPU has.
  const Fill halted =
      need == Need::kRunning ? Fill([&](Period part) { spinning(chain, cpu, part, fill); }) : fill;
  const Fill in_guest =
      need == Need::kRunning ? Fill([&](Period part) { unless_spinning(chain, cpu, part, fill); }) : fill;

  const auto by_state = [&](Period part, const Stretch& stretch) {
    if (stretch.state == ThreadState::kOnCpu) return vcpu_running(host, cpu, part, in_guest, halted);
    // A guest writes its records while its vCPU runs, so only the clock's error makes this reach over one.
    const bool reaches_over = stretch.start < period.start || stretch.end > period.end;
    if (need == Need::kRunning && reaches_over && length_of(part) <= error) return fill(part);
    const VcpuStretch* known = item_at(states, part.start + length_of(part) / 2);
    const bool idle = known != nullptr && known->state == VcpuState::kIdle;
    if (stretch.state == ThreadState::kRunnable) return idle ? halted(part) : runnable(host, part, stretch);
    if (stretch.state == ThreadState::kUnknown)
      return unknown(chain, part, "the trace does not show what a vCPU was doing");
    const bool blocked = known != nullptr && known->state == VcpuState::kBlocked;
    if (!blocked && !(info->emulated && need == Need::kRunning)) return halted(part);
    vcpu_blocked(host, cpu.first, part, stretch, known != nullptr ? timeline_.text(known->exit_reason) : "");
  };
  const auto unseen = [&](Period part) {
    unknown(chain, part, "the trace does not show what a vCPU was doing");
  };
  where_recorded(chain, kHostMachine, period, [&](Period recorded) {
    overlay(recorded, timeline_.thread(host.thread).stretches, by_state, unseen);
  });
}

// A page that comes back costs faults that only compute, too. No event tells those from other exits of their
// name, such as a device's on AMD, so they count as paging only among waits for pages.
bool Walker::is_paging_in(MachineId vm, Nanos time) {
  const auto [entry, is_new] = page_waits_.try_emplace(vm);
  std::vector<Nanos>& waits = entry->second;
  if (is_new) waits = page_waits_of(vm);
  const auto first = std::ranges::lower_bound(waits, time - kPagingReach);
  return std::upper_bound(first, waits.end(), time + kPagingReach) - first >= kManyPages;
}

std::vector<Nanos> Walker::page_waits_of(MachineId vm) const {
  std::vector<Nanos> waits;
  for (const auto& [tid, line] : timeline_.machines[raw(kHostMachine)].threads) {
    const VcpuInfo* info = culprits_.vcpu_of({kHostMachine, tid});
    if (info == nullptr || info->machine != vm) continue;
    waits.insert(waits.end(), line.pages_ready.begin(), line.pages_ready.end());
    for (const Stretch& stretch : line.stretches) {
      const VcpuStretch* state =
          stretch.blocked ? item_at(timeline_.vcpu(vm, info->index), stretch.start) : nullptr;
      if (state != nullptr && is_page_fault(timeline_.text(state->exit_reason)))
        waits.push_back(stretch.start);
    }
  }
  std::ranges::sort(waits);
  return waits;
}

void Walker::vcpu_running(const Chain& host, const CpuKey& cpu, Period period, const Fill& in_guest,
                          const Fill& halted) {
  const bool sees_exits = overview_.machine(kHostMachine).has(kGuestEntries);
  const auto by_state = [&](Period part, const VcpuStretch& state) {
    if (state.state == VcpuState::kIdle) return halted(part);
    if (state.state != VcpuState::kHypervisor || !sees_exits) return in_guest(part);
    const std::string_view exit = timeline_.text(state.exit_reason);
    const Fill handles = [&](Period piece) {
      if (exit.empty())
        return emit(host, piece, culprits_.hypervisor(cpu.first, "was waking up"), "wakes up");
      if (is_page_fault(exit) && is_paging_in(cpu.first, piece.start))
        return emit(host.inferring(), piece, paged_out(cpu.first), "maps a page again");
      emit(host, piece, culprits_.hypervisor(cpu.first, fmt::format("handled exits for {}", exit)),
           fmt::format("handles an exit for {}", exit));
    };
    is_pause_loop(exit) ? spinning(host.waiter != nullptr ? *host.waiter : host, cpu, part, handles)
                        : handles(part);
  };
  const auto reclaims = [&](Period part, const Period& /*reclaim*/) {
    emit(host, part, paged_out(cpu.first), "reclaims memory");
  };
  overlay(period, timeline_.thread(host.thread).reclaiming, reclaims,
          [&](Period part) { overlay(part, timeline_.vcpu(cpu.first, cpu.second), by_state, in_guest); });
}

void Walker::vcpu_blocked(const Chain& host, MachineId vm, Period period, const Stretch& sleep,
                          std::string_view exit) {
  // A vCPU's thread reads a disk, or reclaims, only for the guest's own pages. An access to a device can be a
  // page fault too, but then the thread sleeps on a lock, and is not blocked.
  const Wakeup* wakeup = timeline_.wakeup(kHostMachine, sleep.wakeup);
  const bool for_page = (is_page_fault(exit) && sleep.blocked) ||
                        (wakeup != nullptr && wakeup->reason == WakeReason::kDisk) ||
                        item_at(timeline_.thread(host.thread).reclaiming, period.start) != nullptr;
  const Blame blame =
      for_page       ? paged_out(vm)
      : exit.empty() ? culprits_.hypervisor(vm, "kept a vCPU blocked")
                     : culprits_.hypervisor(vm, fmt::format("kept a vCPU blocked after exits for {}", exit));
  asleep(host.inside(blame), period, sleep);
}

// The guest waits for another of its vCPUs. If the host keeps that one from running, the host is the cause.
void Walker::spinning(const Chain& chain, const CpuKey& cpu, Period period, const Fill& fill) {
  std::vector<Service> kept_waiting;
  for (const auto& [index, states] : timeline_.machines[raw(cpu.first)].vcpus) {
    const VcpuInfo* sibling = index != cpu.second ? culprits_.vcpu(cpu.first, index, period.start) : nullptr;
    if (sibling == nullptr) continue;
    for (const Stretch& stretch :
         touching(timeline_.thread({kHostMachine, sibling->thread}).stretches, period)) {
      if (stretch.state == ThreadState::kRunnable)
        kept_waiting.push_back({stretch.start, stretch.end, sibling->thread, &stretch});
    }
  }
  flatten(kept_waiting);
  const Chain guessing = chain.inferring();
  const auto preempted = [&](Period part, const Service& wait) {
    runnable(guessing.then({kHostMachine, wait.thread}), part, *wait.stretch);
  };
  overlay(period, kept_waiting, preempted, fill);
}

// Time in the guest is spinning if KVM ends it for a pause loop, or if samples find it in a function that
// spins.
void Walker::unless_spinning(const Chain& chain, const CpuKey& cpu, Period period, const Fill& fill) {
  if (timeline_.machines[raw(cpu.first)].vcpus.size() < 2) return fill(period);
  const VcpuStretch* next = item_at(timeline_.vcpu(cpu.first, cpu.second), period.end);
  if (next != nullptr && next->start == period.end && is_pause_loop(timeline_.text(next->exit_reason))) {
    return spinning(chain, cpu, period, fill);
  }
  const Turn* turn = item_at(timeline_.turns(cpu.first, cpu.second), period.start);
  const std::vector<Sample>& samples =
      timeline_.thread({cpu.first, turn != nullptr ? turn->thread : kNoTid}).samples;
  std::vector<Period> spins;
  auto sample = std::partition_point(samples.begin(), samples.end(),
                                     [&](const Sample& one) { return one.time < period.start; });
  for (; sample != samples.end() && sample->time - sample->period < period.end; ++sample) {
    const std::span<const std::string> frames = timeline_.frames(sample->frames);
    if (!frames.empty() && is_spin_function(frames.front()))
      spins.push_back({sample->time - sample->period, sample->time});
  }
  flatten(spins);
  overlay(
      period, spins, [&](Period part, const Period&) { spinning(chain, cpu, part, fill); }, fill);
}

// When the interrupt behind a wake-up was raised. That shows only if it ended a halt of its vCPU. On a vCPU
// that was busy, it is taken to have been on time.
Nanos Walker::interrupt_due(MachineId machine, const Wakeup& wakeup, Nanos error) const {
  if (!sees_host_of({machine, wakeup.cpu}, wakeup.time, error)) return wakeup.time;
  const Turn* turn = item_at(timeline_.turns(machine, wakeup.cpu), wakeup.time);
  if (turn == nullptr || turn->thread != Tid{0}) return wakeup.time;
  const std::span<const VcpuStretch> states =
      touching(timeline_.vcpu(machine, wakeup.cpu), {turn->start - error, wakeup.time});
  Nanos in_guest{};
  for (auto state = states.rbegin(); state != states.rend() && in_guest <= kLongestDelivery + error;
       ++state) {
    if (state->state == VcpuState::kIdle || state->state == VcpuState::kPaused)
      return std::min(state->end, wakeup.time);
    if (state->state == VcpuState::kInGuest) in_guest += std::min(state->end, wakeup.time) - state->start;
  }
  return wakeup.time;
}

// A timer that fires as soon as a preempted vCPU is back was due at some time in that preemption. Returns
// when the preemption began, or the wake-up's time if there was none.
Nanos Walker::held_back_since(MachineId machine, const Wakeup& wakeup, Nanos error) const {
  Nanos since = wakeup.time;
  if (!sees_host_of({machine, wakeup.cpu}, wakeup.time, error)) return since;
  const std::span<const VcpuStretch> states =
      touching(timeline_.vcpu(machine, wakeup.cpu), {timeline_.window.start, wakeup.time});
  Nanos chance{};
  for (auto state = states.rbegin(); state != states.rend() && chance <= kLongestDelivery + error; ++state) {
    if (basic_state(state->state) != VcpuState::kPreempted) {
      chance += std::min(state->end, wakeup.time) - state->start;
    } else if (state->end - state->start > kLongestDelivery) {
      since = state->start;
    }
  }
  return since;
}

bool Walker::page_came(MachineId machine, const Wakeup& wakeup, Nanos error) const {
  const VcpuInfo* info = culprits_.vcpu(machine, wakeup.cpu, wakeup.time);
  if (info == nullptr) return false;
  const std::vector<Nanos>& ready = timeline_.thread({kHostMachine, info->thread}).pages_ready;
  const auto first = std::lower_bound(ready.begin(), ready.end(), wakeup.time - error - kLongestDelivery);
  return first != ready.end() && *first <= wakeup.time + error;
}

// With no word from the guest, the vCPU is taken to be needed whenever it has not halted.
void Walker::vm_from_host(const Chain& chain, const CpuKey& cpu, Period period) {
  const std::string& name = culprits_.machine_name(cpu.first);
  const VcpuInfo* info = culprits_.vcpu(cpu.first, cpu.second, period.start);
  if (info == nullptr) return unknown(chain, period, "the trace does not show what a vCPU was doing");
  const Chain host{{kHostMachine, info->thread}};
  const Fill runs = [&](Period part) {
    emit(host, part, {Kind::kRunning, name, "VM " + name, "", "was running"}, "runs the guest");
  };
  const Fill idles = [&](Period idle) {
    idle_vm(host, cpu.first, idle, [&](Period part) {
      emit(host, part, {Kind::kTimer, name, "VM " + name, "", "was idle"}, "is idle");
    });
  };
  const auto by_state = [&](Period part, const Stretch& stretch) {
    const VcpuStretch* known =
        item_at(timeline_.vcpu(cpu.first, cpu.second), part.start + length_of(part) / 2);
    const VcpuState state = known != nullptr ? known->state : VcpuState::kInGuest;
    const Wakeup* wakeup = timeline_.wakeup(kHostMachine, stretch.wakeup);
    if (stretch.state == ThreadState::kOnCpu) return vcpu_running(host, cpu, part, runs, idles);
    if (stretch.state == ThreadState::kUnknown)
      return unknown(host, part, "the trace does not show what a vCPU was doing");
    if (stretch.state == ThreadState::kRunnable)
      return state == VcpuState::kIdle ? idles(part) : runnable(host, part, stretch);
    if (state != VcpuState::kBlocked && (wakeup == nullptr || wakeup->reason != WakeReason::kDisk))
      return idles(part);
    vcpu_blocked(host, cpu.first, part, stretch, known != nullptr ? timeline_.text(known->exit_reason) : "");
  };
  unless_paused(host, cpu.first, period, [&](Period running) {
    where_recorded(host, kHostMachine, running, [&](Period recorded) {
      overlay(recorded, timeline_.thread(host.thread).stretches, by_state, idles);
    });
  });
}

}  // namespace hvtrace::why
