#include "model/vcpu_states.hpp"

namespace hvtrace {
namespace {

// A thread on its way to sleep can be woken this long before its switch. It then leaves its CPU runnable.
constexpr Nanos kEarlyWaking = 100us;

// sched_switch gives 0 or, since Linux 4.14, 0x100 for a thread that is still runnable.
bool still_runnable(Word state) { return (state & 0xff) == 0; }

Tid tid_at(const Event& event, size_t field) { return Tid{static_cast<int32_t>(event.integer(field))}; }

}  // namespace

void VcpuTracker::catch_up() {
  for (; vcpus_seen_ < catalog_.vcpus().size(); ++vcpus_seen_) {
    const VcpuInfo& info = catalog_.vcpus()[vcpus_seen_];
    vcpus_[info.thread].open.vcpu = info;
  }
  while (plans_.size() < catalog_.schemas().size()) {
    const Schema& schema = catalog_.schemas()[plans_.size()];
    const auto plan = [&](Role role, const char* first, const char* second) {
      return schema.find(first) && schema.find(second) ? Plan{role, *schema.find(first), *schema.find(second)}
                                                       : Plan{};
    };
    const std::string name = schema.full_name();
    const bool wakes = name == "sched:sched_waking" || name == "sched:sched_wakeup";
    plans_.push_back(name == "sched:sched_switch" ? plan(Role::kSwitch, "next_pid", "prev_state")
                     : wakes                      ? plan(Role::kWaking, "pid", "target_cpu")
                     : name == "kvm:kvm_entry"    ? Plan{Role::kEntry}
                     : name == "kvm:kvm_exit"
                         ? Plan{Role::kExit, schema.find("exit_reason").value_or(SIZE_MAX)}
                     : name == "hvtrace:lost" ? Plan{Role::kLost}
                                              : Plan{});
  }
}

VcpuTracker::Vcpu* VcpuTracker::vcpu_of(Tid thread) {
  const auto found = vcpus_.find(thread);
  return found == vcpus_.end() ? nullptr : &found->second;
}

void VcpuTracker::close(Vcpu& vcpu, Nanos time) {
  vcpu.open.end = time;
  if (std::exchange(vcpu.known, false) && time > vcpu.open.start) on_interval_(vcpu.open);
}

void VcpuTracker::enter(Vcpu& vcpu, VcpuState state, Nanos time, Tid preempted_by) {
  if (vcpu.known && vcpu.open.state == state && vcpu.open.preempted_by == preempted_by) return;
  close(vcpu, time);
  vcpu.known = true;
  vcpu.open.state = state;
  vcpu.open.start = time;
  vcpu.open.preempted_by = preempted_by;
}

void VcpuTracker::on_switch(const Event& event, const Plan& plan) {
  const uint32_t cpu = catalog_.lane(event.lane).spec.cpu;
  const Tid next = running_[cpu] = tid_at(event, plan.first);
  for (auto& [thread, vcpu] : vcpus_) {
    // It ran, and the kernel did not report its switch in: nobody can be blamed for that time.
    if (thread == event.tid && vcpu.open.state >= VcpuState::kPreempted) vcpu.known = false;
    const bool waits_here = vcpu.known && vcpu.open.state == VcpuState::kPreempted && vcpu.cpu == cpu;
    if (thread == next) {
      enter(vcpu, vcpu.open.vcpu.emulated ? VcpuState::kInGuest : VcpuState::kHypervisor, event.time);
    } else if (thread == event.tid && !still_runnable(event.payload[plan.second]) &&
               event.time - vcpu.woken_early > kEarlyWaking) {
      enter(vcpu, VcpuState::kIdle, event.time);
    } else if (thread == event.tid || waits_here) {
      if (thread == event.tid) vcpu.may_sleep = !still_runnable(event.payload[plan.second]);
      vcpu.cpu = cpu;
      enter(vcpu, VcpuState::kPreempted, event.time, next);
    }
  }
}

void VcpuTracker::on_waking(const Event& event, const Plan& plan) {
  Vcpu* vcpu = vcpu_of(tid_at(event, plan.first));
  if (vcpu == nullptr || !vcpu->known) return;
  if (vcpu->open.state < VcpuState::kPreempted) {
    vcpu->woken_early = event.time;
    return;
  }
  if (vcpu->open.state == VcpuState::kPreempted) {
    // Only a sleeper is woken: if an early waking was taken for this sleep's, it had cancelled the one
    // before.
    if (!vcpu->may_sleep) return;
    vcpu->open.state = VcpuState::kIdle;
  }
  vcpu->may_sleep = false;
  vcpu->cpu = static_cast<uint32_t>(event.payload[plan.second]);
  enter(*vcpu, VcpuState::kPreempted, event.time, running_[vcpu->cpu]);
}

void VcpuTracker::update(std::span<const Event> events) {
  catch_up();
  if (vcpus_.empty()) return;
  for (const Event& event : events) {
    const Plan& plan = plans_[raw(event.schema)];
    if (plan.role == Role::kNone || event.route != Route::kOrdered) continue;
    if (catalog_.source_of(event.lane).machine != kHostMachine ||
        catalog_.lane(event.lane).spec.kind != LaneKind::kCpu) {
      continue;
    }
    last_time_ = event.time;
    if (plan.role == Role::kSwitch) {
      on_switch(event, plan);
    } else if (plan.role == Role::kWaking) {
      on_waking(event, plan);
    } else if (plan.role == Role::kLost) {
      finish();
    } else if (Vcpu* vcpu = vcpu_of(event.tid)) {
      // An exit may follow an exit, where the kernel left out an entry.
      if (plan.role == Role::kExit) close(*vcpu, event.time);
      enter(*vcpu, plan.role == Role::kEntry ? VcpuState::kInGuest : VcpuState::kHypervisor, event.time);
      if (plan.role == Role::kExit && plan.first != SIZE_MAX) {
        const Word reason = event.payload[plan.first];
        const Field& field = catalog_.schema(event.schema).fields[plan.first];
        vcpu->open.exit_reason = field.symbol_for(reason).value_or(std::to_string(reason));
      }
    }
  }
}

void VcpuTracker::finish() {
  for (auto& [thread, vcpu] : vcpus_) close(vcpu, last_time_);
}

}  // namespace hvtrace
