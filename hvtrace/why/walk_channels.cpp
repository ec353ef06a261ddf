// The walk through a guest's other devices, such as its network card: to the host's thread that sent the
// data, and on into another VM. All links here are inferred from the order of wake-ups.
#include <fmt/core.h>

#include "why/walker.hpp"

namespace hvtrace::why {
namespace {

// How far a search goes among one thread's wake-ups: back to a vCPU's kick, and on to one that serves it.
constexpr size_t kMostKicks = 4;
constexpr size_t kMostInVain = 256;
// The turns on a guest's CPU among which a sender is looked for.
constexpr size_t kMostTurns = 256;
// The stretches of a receiving thread that may lie between a delivery and its interrupt.
constexpr ptrdiff_t kMostAwake = 256;

bool is_by_thread(const Wakeup& wakeup) {
  return wakeup.reason == WakeReason::kThread || wakeup.reason == WakeReason::kThreadOrTimer;
}

}  // namespace

const Walker::Services& Walker::services(MachineId vm) {
  const auto [entry, is_new] = services_.try_emplace(vm);
  Services& all = entry->second;
  if (!is_new) return all;
  const MachineLine& host = timeline_.machines[raw(kHostMachine)];
  std::map<Tid, const ThreadLine*> serving;
  for (const auto& [tid, line] : host.threads) {
    const ThreadRef thread{kHostMachine, tid};
    if (culprits_.vm_of(thread) == vm && culprits_.vcpu_of(thread) == nullptr) serving[tid] = &line;
  }
  for (const auto& [tid, line] : serving) {
    const NamedThread named = culprits_.named({kHostMachine, tid});
    // It frees memory, and no request waits for it.
    if (named.name == "call_rcu") continue;
    bool for_observer = false;
    for (const Stretch& stretch : line->stretches) {
      const Service service{stretch.start, stretch.end, tid, &stretch};
      const Wakeup* wakeup = timeline_.wakeup(kHostMachine, stretch.wakeup);
      if (stretch.state == ThreadState::kAsleep) {
        if (stretch.blocked) all.blocked.push_back(service);
        for_observer = wakeup != nullptr && is_by_thread(*wakeup) &&
                       culprits_.is_observer({kHostMachine, wakeup->waker});
      } else if (stretch.state == ThreadState::kRunnable && (!for_observer || stretch.throttled)) {
        all.kept_waiting.push_back(service);
      } else if (stretch.state == ThreadState::kOnCpu && !for_observer) {
        all.running.push_back(service);
        if (raw(named.pid) != raw(tid)) all.workers_running.push_back(service);
      }
    }
  }
  for (const BlockRequest& request : host.requests) {
    if (serving.contains(request.submitter))
      all.requests.push_back({request.start, request.end, request.submitter, nullptr, &request});
  }
  for (const Wakeup& wakeup : host.wakeups) {
    if (serving.contains(wakeup.woken) && is_delivery(vm, wakeup)) all.deliveries.push_back(&wakeup);
  }
  for (auto* list : {&all.requests, &all.blocked, &all.kept_waiting, &all.running, &all.workers_running})
    flatten(*list);
  return all;
}

// A thread of the hypervisor that waits for an idle CPU, or for another of them, is not kept waiting by
// anybody.
void Walker::unless_kept_waiting(const Chain& chain, MachineId vm, Period period, const Fill& fill) {
  const auto waits = [&](Period part, const Service& service) {
    const Chain host = chain.then({kHostMachine, service.thread});
    if (service.stretch->throttled) return runnable(host, part, *service.stretch);
    const auto held = [&](Period piece, const Turn& turn) {
      if (turn.thread <= Tid{0} || culprits_.vm_of({kHostMachine, turn.thread}) == vm) return fill(piece);
      held_by(host, piece, turn.thread, service.stretch->cpu);
    };
    overlay(part, timeline_.turns(kHostMachine, service.stretch->cpu), held, fill);
  };
  overlay(period, services(vm).kept_waiting, waits, fill);
}

// Whether something outside a hypervisor woke one of its serving threads, which it does with data.
bool Walker::is_delivery(MachineId vm, const Wakeup& wakeup) const {
  if (wakeup.reason == WakeReason::kNetwork) return true;
  const ThreadRef waker{kHostMachine, wakeup.waker};
  if (!is_by_thread(wakeup) || culprits_.vm_of(waker) == vm || culprits_.is_observer(waker) ||
      culprits_.is_relay(waker))
    return false;
  return wakeup.reason == WakeReason::kThread || are_related({kHostMachine, wakeup.woken}, wakeup);
}

const Wakeup* Walker::last_delivery(MachineId vm, Period period) {
  const std::vector<const Wakeup*>& all = services(vm).deliveries;
  const auto later = std::partition_point(all.begin(), all.end(),
                                          [&](const Wakeup* one) { return one->time <= period.end; });
  return later != all.begin() && later[-1]->time >= period.start ? later[-1] : nullptr;
}

// The time in which the guest could have taken an interrupt.
Nanos Walker::chance_within(const CpuKey& cpu, Period period) const {
  Nanos chance{};
  for (const VcpuStretch& state : touching(timeline_.vcpu(cpu.first, cpu.second), period)) {
    if (basic_state(state.state) != VcpuState::kPreempted) chance += length_of(overlap(period, state));
  }
  return chance;
}

// Data for a hypervisor's thread that is already awake makes no wake-up. So if a peer that has woken that
// thread ran again during one of its later wakes, the delivery is taken to have been then. `slack` is how
// much longer than usual the guest may have taken to react.
std::optional<Wakeup> Walker::delivery_within(const CpuKey& cpu, Period period, Nanos slack) {
  const MachineId vm = cpu.first;
  const Wakeup* seen = last_delivery(vm, period);
  const Wakeup* known = seen != nullptr ? seen : last_delivery(vm, {timeline_.window.start, period.start});
  std::optional<Wakeup> found = seen != nullptr ? std::optional(*seen) : std::nullopt;
  if (known == nullptr || known->reason == WakeReason::kNetwork) return found;
  // A delivery is the one if the guest has had little time since to take it.
  const auto is_recent = [&](Nanos time) {
    return chance_within(cpu, {time, period.end}) <= kLongestDelivery + slack;
  };
  if (seen != nullptr && is_recent(seen->time)) return found;
  const Period since_seen{seen != nullptr ? seen->time : period.start, period.end};
  const std::vector<Stretch>& peer = timeline_.thread({kHostMachine, known->waker}).stretches;
  const std::span<const Stretch> receiver =
      touching(timeline_.thread({kHostMachine, known->woken}).stretches, since_seen);
  const auto sleeps = [](const Stretch& stretch) { return stretch.state == ThreadState::kAsleep; };
  const auto first =
      seen != nullptr ? std::find_if(receiver.begin(), receiver.end(), sleeps) : receiver.begin();
  for (auto stretch = receiver.end(); stretch != first && receiver.end() - stretch < kMostAwake;) {
    if (sleeps(*--stretch)) {
      // To guess at one from before a long sleep would blame the hypervisor for that sleep.
      if (seen == nullptr && !is_recent(std::max(stretch->start, period.start))) break;
      continue;
    }
    const Period awake = overlap(period, *stretch);
    const std::span<const Stretch> meanwhile = touching(peer, awake);
    const auto ran = std::find_if(meanwhile.rbegin(), meanwhile.rend(),
                                  [](auto& one) { return one.state == ThreadState::kOnCpu; });
    if (ran == meanwhile.rend()) continue;
    found = *known;
    found->time = std::min(ran->end, awake.end);
    break;
  }
  return found;
}

// The sender came before the interrupt, unless it was something else that ended the vCPU's halt.
std::optional<Wakeup> Walker::delivery_before(const ThreadRef& thread, const Wakeup& wakeup, Nanos since) {
  const CpuKey cpu{thread.machine, wakeup.cpu};
  const Nanos error = error_at(thread, wakeup.time);
  const Nanos due = interrupt_due(thread.machine, wakeup, error);
  const auto delivery = due < wakeup.time ? delivery_within(cpu, {since - error, due}, 0ns) : std::nullopt;
  return delivery ? delivery : delivery_within(cpu, {since - error, wakeup.time + error}, 2 * error);
}

// Data that comes while its reader waits for a CPU wakes nobody.
std::optional<Wakeup> Walker::delivery_after(const ThreadRef& thread, const Wakeup& wakeup) {
  Nanos ran = wakeup.time;
  for (const Stretch& stretch : touching(timeline_.thread(thread).stretches, {ran, timeline_.window.end})) {
    if (stretch.state != ThreadState::kRunnable) break;
    ran = std::min(stretch.end, timeline_.window.end);
  }
  const Period wait{wakeup.time, ran + error_at(thread, wakeup.time)};
  return delivery_within({thread.machine, wakeup.cpu}, wait, length_of(wait));
}

// The ports of a serial device share one interrupt, so each of hvtrace's own messages wakes the readers of
// all. Such a reader goes back to sleep. Finds the wake-up that did bring something, or else takes the first.
Walker::Arrival Walker::arrival(const ThreadRef& thread, const Wakeup& first, Nanos since) {
  const Wakeup* last = nullptr;
  const Wakeup* next = &first;
  // The first that came long after a delivery, which may therefore have been for somebody else.
  const Wakeup* long_after = nullptr;
  Nanos asleep_from = since;
  for (size_t count = 0; count < kMostInVain && next != nullptr && next->reason == WakeReason::kDevice &&
                         next->interrupt == first.interrupt;
       ++count) {
    last = next;
    const Nanos error = error_at(thread, last->time);
    if (const Wakeup* seen = last_delivery(thread.machine, {asleep_from - error, last->time + error})) {
      const Nanos chance = chance_within({thread.machine, last->cpu}, {seen->time, last->time - error});
      if (chance <= kLongestDelivery) return {last, delivery_before(thread, *last, since)};
      if (long_after == nullptr) long_after = last;
    }
    const Stretch* sleep = timeline_.sleep_resumed(thread, *last);
    asleep_from = last->time;
    next = sleep != nullptr ? timeline_.wakeup(thread.machine, sleep->wakeup) : nullptr;
  }
  if (long_after != nullptr) return {long_after, delivery_before(thread, *long_after, since)};
  std::optional<Wakeup> delivery = delivery_before(thread, first, since);
  if (delivery || last == nullptr) return {&first, delivery};
  if (last != &first) delivery = delivery_before(thread, *last, since);
  if (!delivery) delivery = delivery_after(thread, *last);
  return {delivery ? last : &first, delivery};
}

void Walker::channel(const Chain& chain, Period period, const Wakeup& first) {
  const Stretch* sleep = item_at(timeline_.thread(chain.thread).stretches, first.time - 1ns);
  const Nanos since = sleep != nullptr ? std::max(sleep->start, timeline_.window.start) : period.start;
  const Arrival arrived =
      chain.thread.machine == kHostMachine ? Arrival{&first} : arrival(chain.thread, first, since);
  const Wakeup& wakeup = *arrived.wakeup;
  const std::optional<Wakeup>& delivery = arrived.delivery;
  const MachineId machine = chain.thread.machine;
  const std::string& name = culprits_.machine_name(machine);
  const bool network = wakeup.reason == WakeReason::kNetwork;
  const Blame outside{Kind::kNetwork, name, "the network of " + name, "",
                      "brought its answer no sooner, and the trace does not show the sender"};
  const std::string interrupt(timeline_.text(wakeup.interrupt));
  const Fill unexplained = [&](Period part) {
    if (network) return emit(chain, part, outside, "waits for the network");
    // A guest's device is only a way to the host.
    if (machine != kHostMachine)
      return unknown(chain, part,
                     fmt::format("the trace does not show who served {} through its device", name));
    emit(chain, part, {Kind::kDevice, name, "the device of interrupt " + interrupt, "", "was slow to answer"},
         "waits for " + interrupt);
  };
  const Nanos error = error_at(chain.thread, wakeup.time);
  if (!sees_host_of({machine, wakeup.cpu}, wakeup.time, error)) return unexplained(period);

  const Chain guessing = chain.inferring();
  const Fill passes = [&](Period part) {
    if (!delivery || delivery->reason == WakeReason::kNetwork) return unexplained(part);
    const Blame carried =
        network ? Blame{Kind::kNetwork, name, "the network of " + name, "", "was slow to carry an answer"}
                : culprits_.hypervisor(machine, "was slow to pass data on");
    emit(guessing, part, carried, "waits for its data to be passed on");
  };
  const Fill arrives = [&](Period part) {
    unless_kept_waiting(guessing, machine, part, [&](Period rest) {
      on_vcpu(guessing, {machine, wakeup.cpu}, rest, error, Need::kWaking, passes);
    });
  };
  const Fill is_sent = [&](Period part) {
    if (!delivery || delivery->reason == WakeReason::kNetwork) return unexplained(part);
    const Chain host = guessing.then({kHostMachine, delivery->woken});
    follow(host, part, {kHostMachine, delivery->waker}, delivery->time);
  };
  cut_at(period, delivery ? delivery->time : interrupt_due(machine, wakeup, error), is_sent, arrives);
}

// The turn of the guest's thread that sent something by the end of the period. Several may have run near the
// kick: the guest's clock has an error, and a hypervisor's thread that is awake already needs no new kick.
// Then a thread that has lately heard from a device is likelier than one that has not, and a program than the
// kernel.
const Turn* Walker::sending_turn(const VcpuInfo& vcpu, Period period, Nanos kicked) const {
  const std::vector<Turn>& all = timeline_.turns(vcpu.machine, vcpu.index);
  const std::span<const Turn> before = touching(all, {period.start, kicked + 1ns});
  const std::span<const Turn> after = touching(all, {kicked, kNever});
  const auto has_heard = [&](const ThreadRef& thread, Nanos time) {
    const auto wakeups = timeline_.wakeups_of(thread, {timeline_.window.start, time}, kMostKicks);
    return std::ranges::any_of(wakeups, [](const Wakeup* one) {
      return one->reason == WakeReason::kDevice || one->reason == WakeReason::kNetwork;
    });
  };
  const auto likelihood = [&](const ThreadRef& thread, const Turn& turn) {
    const bool is_near = turn.end + error_at(thread, turn.start) >= kicked;
    return std::tuple(is_near, is_near && has_heard(thread, turn.start),
                      is_near && !culprits_.is_kernel_thread(thread), turn.start <= kicked,
                      turn.start <= kicked ? turn.start : -turn.start);
  };
  const Turn* best = nullptr;
  decltype(likelihood({}, {})) highest;
  for (const std::span<const Turn> turns :
       {before.last(std::min(before.size(), kMostTurns)), after.first(std::min(after.size(), kMostTurns))}) {
    for (const Turn& turn : turns) {
      const ThreadRef thread{vcpu.machine, turn.thread};
      if (turn.thread <= Tid{0} || turn.start - error_at(thread, turn.start) > period.end ||
          culprits_.is_hvtrace(thread))
        continue;
      if (const auto own = likelihood(thread, turn); best == nullptr || own > highest) {
        best = &turn;
        highest = own;
      }
    }
  }
  return best;
}

// `waker` is a thread of that VM's hypervisor, which sent something at `time` for a thread of its guest.
void Walker::from_vm(const Chain& chain, Period period, MachineId vm, const ThreadRef& waker, Nanos time) {
  const std::string& name = culprits_.machine_name(vm);
  const Chain host = chain.then(waker).inferring();
  const Fill sends = [&](Period part) {
    unless_kept_waiting(host, vm, part, [&](Period rest) {
      emit(host, rest, culprits_.hypervisor(vm, "was slow to pass data on"), "passes data on");
    });
  };
  // The walk has come back to a VM that is waiting, so this is its own request on the way out.
  if (chain.has(vm)) return sends(period);

  const VcpuInfo* vcpu = culprits_.vcpu_of(waker);
  Nanos kicked = time;
  for (const Wakeup* wakeup : timeline_.wakeups_of(waker, {period.start, time}, kMostKicks)) {
    if (vcpu != nullptr || !is_by_thread(*wakeup)) continue;
    vcpu = culprits_.vcpu_of({kHostMachine, wakeup->waker});
    if (vcpu != nullptr && vcpu->machine != vm) vcpu = nullptr;
    if (vcpu != nullptr) kicked = wakeup->time;
  }
  const Turn* sender = vcpu != nullptr ? sending_turn(*vcpu, {period.start, time}, kicked) : nullptr;
  if (sender != nullptr) kicked = std::clamp(sender->start, kicked, time);
  const Fill works = [&](Period part) {
    if (sender != nullptr) return follow(host, part, {vm, sender->thread}, kicked);
    unless_paused(host, vm, part, [&](Period rest) {
      emit(host, rest,
           {Kind::kNetwork, name, "VM " + name, "", "answered late, and the trace does not show why"},
           "waits for its guest");
    });
  };
  cut_at(period, kicked, works, sends);
}

}  // namespace hvtrace::why
