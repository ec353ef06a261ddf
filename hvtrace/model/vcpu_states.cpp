#include "model/vcpu_states.hpp"

namespace hvtrace {
namespace {

// A thread on its way to sleep can be woken this long before its switch. It then leaves its CPU runnable.
constexpr Nanos kEarlyWaking = 100us;
// After this many other threads on its CPU, a vCPU that may be asleep is given up as unknown.
constexpr size_t kMostHeldBack = 4096;

}  // namespace

VcpuTracker::Vcpu* VcpuTracker::vcpu_of(Tid thread) {
  const auto found = vcpus_.find(thread);
  return found == vcpus_.end() ? nullptr : &found->second;
}

void VcpuTracker::close(Vcpu& vcpu, Nanos time) {
  vcpu.open.end = time;
  if (!std::exchange(vcpu.known, false) || time <= vcpu.open.start) return;
  if (vcpu.may_sleep) {
    vcpu.held_back.push_back(vcpu.open);
  } else {
    on_interval_(vcpu.open);
  }
}

void VcpuTracker::confirm_preemption(Vcpu& vcpu) {
  vcpu.may_sleep = false;
  for (const VcpuInterval& interval : vcpu.held_back) on_interval_(interval);
  vcpu.held_back.clear();
}

void VcpuTracker::forget(Vcpu& vcpu) {
  vcpu.known = false;
  vcpu.may_sleep = false;
  vcpu.held_back.clear();
}

void VcpuTracker::enter(Vcpu& vcpu, VcpuState state, Nanos time, Tid preempted_by) {
  if (vcpu.known && vcpu.open.state == state && vcpu.open.preempted_by == preempted_by) return;
  close(vcpu, time);
  vcpu.known = true;
  vcpu.open.state = state;
  vcpu.open.start = time;
  vcpu.open.preempted_by = preempted_by;
}

void VcpuTracker::on_switch(const Event& event, const EventRole::Switch& fields) {
  const uint32_t cpu = catalog_.lane(event.lane).spec.cpu;
  const Tid next = running_[cpu] = fields.next_thread(event);
  for (auto& [thread, vcpu] : vcpus_) {
    // It ran, and the kernel did not report its switch in: nobody can be blamed for that time.
    if (thread == event.tid && vcpu.open.state >= VcpuState::kPreempted) forget(vcpu);
    if (vcpu.held_back.size() >= kMostHeldBack) forget(vcpu);
    const bool waits_here = vcpu.known && vcpu.open.state == VcpuState::kPreempted && vcpu.cpu == cpu;
    if (thread == next) {
      confirm_preemption(vcpu);
      vcpu.woken_early = -kNever;
      enter(vcpu, vcpu.open.vcpu.emulated ? VcpuState::kInGuest : VcpuState::kHypervisor, event.time);
    } else if (thread == event.tid && !fields.leaves_runnable(event) &&
               event.time - vcpu.woken_early > kEarlyWaking) {
      enter(vcpu, VcpuState::kIdle, event.time);
    } else if (thread == event.tid || waits_here) {
      vcpu.cpu = cpu;
      enter(vcpu, VcpuState::kPreempted, event.time, next);
      if (thread == event.tid) vcpu.may_sleep = !fields.leaves_runnable(event);
    }
  }
}

void VcpuTracker::on_waking(const Event& event, Tid woken, uint32_t target_cpu) {
  Vcpu* vcpu = vcpu_of(woken);
  if (vcpu == nullptr || !vcpu->known) return;
  if (vcpu->open.state < VcpuState::kPreempted) {
    vcpu->woken_early = event.time;
    return;
  }
  if (vcpu->open.state == VcpuState::kPreempted) {
    // Only a sleeping thread is woken. So the early waking belonged to an earlier sleep, and the vCPU was
    // idle, not preempted.
    if (!vcpu->may_sleep) return;
    vcpu->open.state = VcpuState::kIdle;
    if (!vcpu->held_back.empty()) vcpu->open.start = vcpu->held_back.front().start;
    vcpu->held_back.clear();
    vcpu->may_sleep = false;
  }
  vcpu->cpu = target_cpu;
  enter(*vcpu, VcpuState::kPreempted, event.time, running_[vcpu->cpu]);
}

void VcpuTracker::on_entry_or_exit(const Event& event, const EventRole& role) {
  Vcpu* vcpu = vcpu_of(event.tid);
  if (vcpu == nullptr) return;
  confirm_preemption(*vcpu);
  // An exit may follow an exit, where the kernel left out an entry.
  if (role.exits_guest) close(*vcpu, event.time);
  enter(*vcpu, role.enters_guest ? VcpuState::kInGuest : VcpuState::kHypervisor, event.time);
  if (role.exit_reason) {
    const Word reason = event.payload[*role.exit_reason];
    const Field& field = catalog_.schema(event.schema).fields[*role.exit_reason];
    vcpu->open.exit_reason = field.symbol_for(reason).value_or(std::to_string(reason));
  }
}

void VcpuTracker::update(std::span<const Event> events) {
  for (; vcpus_seen_ < catalog_.vcpus().size(); ++vcpus_seen_) {
    const VcpuInfo& info = catalog_.vcpus()[vcpus_seen_];
    vcpus_[info.thread].open.vcpu = info;
  }
  if (vcpus_.empty()) return;
  for (const Event& event : events) {
    const EventRole& role = roles_.of(event);
    const bool wakes = role.wakes && role.wakes->target_cpu;
    const bool matters = role.switches || wakes || role.enters_guest || role.exits_guest || role.marks_loss;
    if (!matters || event.route != Route::kOrdered) continue;
    if (catalog_.source_of(event.lane).machine != kHostMachine ||
        catalog_.lane(event.lane).spec.kind != LaneKind::kCpu) {
      continue;
    }
    last_time_ = event.time;
    if (role.switches) {
      on_switch(event, *role.switches);
    } else if (role.wakes && role.wakes->target_cpu) {
      on_waking(event, role.wakes->woken_thread(event),
                static_cast<uint32_t>(event.payload[*role.wakes->target_cpu]));
    } else if (role.marks_loss) {
      finish();
    } else {
      on_entry_or_exit(event, role);
    }
  }
}

void VcpuTracker::finish() {
  for (auto& [thread, vcpu] : vcpus_) {
    close(vcpu, last_time_);
    forget(vcpu);
  }
}

}  // namespace hvtrace
