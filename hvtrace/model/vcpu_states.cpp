#include "model/vcpu_states.hpp"

#include "model/stacks.hpp"
#include "model/vm_facts.hpp"

namespace hvtrace {
namespace {

// A thread on its way to sleep can be woken this long before its switch. It then leaves its CPU runnable.
constexpr Nanos kEarlyWaking = 100us;
// After this many other threads on its CPU, a wait is passed on as it stands, or given up if it is in doubt.
constexpr size_t kMostWaiting = 4096;
constexpr Nanos kLongInterval = 500ms;

std::string exit_reason_of(const Schema& schema, const Event& event, size_t index) {
  const Field& field = schema.fields[index];
  // JSON lines have the name in place of the number.
  if (field.type == FieldType::kString) return std::string(event.text(schema, index));
  const Word value = event.payload[index];
  // Intel has flags above the reason. AMD's idle halt is newer than some builds' tables.
  constexpr Word kReasonBits = 0xffff;
  constexpr Word kAmdHalt = 0x78;
  constexpr Word kAmdIdleHalt = 0xa6;
  if (auto name = field.symbol_for(value)) return *name;
  if (auto name = field.symbol_for(value & kReasonBits)) return *name;
  return value == kAmdIdleHalt && field.symbol_for(kAmdHalt) == "hlt" ? "idle-halt" : std::to_string(value);
}

bool is_halt(std::string_view reason) { return reason == "HLT" || reason == "hlt" || reason == "idle-halt"; }

}  // namespace

void VcpuTracker::follow_catalog(Nanos time) {
  for (; vcpus_seen_ < catalog_.vcpus().size(); ++vcpus_seen_) {
    const VcpuInfo& info = catalog_.vcpus()[vcpus_seen_];
    upcoming_.emplace(info.from, info);
    hosts_.resize(std::max<size_t>(hosts_.size(), raw(info.host) + 1));
    hosts_[raw(info.host)].runs_vcpus = true;
  }
  for (; !upcoming_.empty() && upcoming_.begin()->first <= time; upcoming_.erase(upcoming_.begin())) {
    const VcpuInfo& info = upcoming_.begin()->second;
    const auto is_it = [&](const Vcpu& vcpu) {
      return vcpu.open.vcpu.machine == info.machine && vcpu.open.vcpu.index == info.index;
    };
    const HostThread thread{info.host, info.thread};
    if (const Vcpu* same = vcpu_of(thread); same != nullptr && is_it(*same)) continue;
    retire(thread, hosts_[raw(info.host)].last_time);
    // After a migration, the old thread lives on for a while.
    const auto left_behind = std::ranges::find_if(
        vcpus_, [&](const auto& other) { return other.first.first != info.host && is_it(other.second); });
    if (left_behind != vcpus_.end()) retire(HostThread(left_behind->first), info.from);
    vcpus_.try_emplace(thread, on_interval_).first->second.open.vcpu = info;
  }
}

VcpuTracker::Vcpu* VcpuTracker::vcpu_of(const HostThread& thread) {
  const auto found = vcpus_.find(thread);
  return found == vcpus_.end() ? nullptr : &found->second;
}

void VcpuTracker::retire(const HostThread& thread, Nanos time) {
  Vcpu* vcpu = vcpu_of(thread);
  if (vcpu == nullptr) return;
  close(*vcpu, time);
  if (vcpu->doubt == Doubt::kNone) settle(*vcpu, time);
  vcpu->queue.finish();
  vcpus_.erase(thread);
}

void VcpuTracker::close(Vcpu& vcpu, Nanos time) {
  VcpuInterval& interval = vcpu.open;
  interval.end = time;
  if (!std::exchange(vcpu.known, false) || time <= interval.start) return;
  if (interval.state == VcpuState::kPreempted || vcpu.doubt != Doubt::kNone)
    return vcpu.waiting.push_back(interval);
  const bool under_a_thread =
      interval.state == VcpuState::kIdle && !vcpu.exited && vcpu.busy_since < interval.start;
  if (under_a_thread) interval.state = VcpuState::kBlocked;
  vcpu.queue.add(interval, under_a_thread);
}

void VcpuTracker::enter(Vcpu& vcpu, VcpuState state, Nanos time, Tid preempted_by) {
  if (vcpu.known && vcpu.open.state == state && vcpu.open.preempted_by == preempted_by) return;
  close(vcpu, time);
  vcpu.known = true;
  vcpu.open.state = state;
  vcpu.open.start = time;
  vcpu.open.preempted_by = preempted_by;
}

// The wait was as it looked.
void VcpuTracker::settle(Vcpu& vcpu, Nanos time) {
  vcpu.doubt = Doubt::kNone;
  vcpu.queue.end_wait(time);
  for (const VcpuInterval& interval : vcpu.waiting) vcpu.queue.add(interval);
  vcpu.waiting.clear();
}

// The wait that was in doubt becomes the start of an idle interval.
void VcpuTracker::turn_idle(Vcpu& vcpu) {
  vcpu.open.state = VcpuState::kIdle;
  vcpu.open.preempted_by = kNoTid;
  if (!vcpu.waiting.empty()) vcpu.open.start = vcpu.waiting.front().start;
  vcpu.waiting.clear();
  vcpu.doubt = Doubt::kNone;
}

void VcpuTracker::forget(Vcpu& vcpu, Nanos time) {
  vcpu.known = false;
  vcpu.waiting.clear();
  settle(vcpu, time);
}

void VcpuTracker::begin_running(Vcpu& vcpu, uint32_t cpu, Nanos time) {
  const bool waited = vcpu.known && vcpu.open.state == VcpuState::kPreempted;
  const bool polls = vcpu.doubt == Doubt::kMayBeHalted;
  const VcpuState working = vcpu.open.vcpu.emulated ? VcpuState::kInGuest : VcpuState::kHypervisor;
  enter(vcpu, polls ? VcpuState::kIdle : working, time);
  if (vcpu.halted && !polls) vcpu.open.exit_reason.clear();
  // It was moved with no record of that, so the threads on its old CPU may not have kept it waiting.
  if (waited && cpu != vcpu.cpu) {
    for (VcpuInterval& interval : vcpu.waiting) interval.preempted_by = kNoTid;
  }
  vcpu.queue.end_wait(time);
  if (!polls) settle(vcpu, time);
  vcpu.on_cpu = true;
  vcpu.cpu = cpu;
  vcpu.woken_early = -kNever;
}

void VcpuTracker::stop_running(Vcpu& vcpu, const Event& event, const EventRole::Switch& fields) {
  const bool runnable = fields.leaves_runnable(event);
  const Tid next = fields.next_thread(event);
  vcpu.on_cpu = false;
  if (runnable || event.time - vcpu.woken_early <= kEarlyWaking) {
    const bool polled = vcpu.known && vcpu.open.state == VcpuState::kIdle;
    enter(vcpu, VcpuState::kPreempted, event.time, next);
    vcpu.queue.begin_wait(event.time, runnable && next == Tid{0});
    vcpu.doubt = !runnable ? Doubt::kMaySleep : polled ? Doubt::kMayBeHalted : Doubt::kNone;
    return;
  }
  if (vcpu.doubt != Doubt::kNone) turn_idle(vcpu);
  const bool blocked = vcpu.exited && !vcpu.halted;
  enter(vcpu,
        vcpu.paused ? VcpuState::kPaused
        : blocked   ? VcpuState::kBlocked
                    : VcpuState::kIdle,
        event.time);
}

Tid VcpuTracker::running_on(const CpuKey& cpu) const {
  const std::unordered_map<uint32_t, Tid>& running = hosts_[raw(cpu.first)].running;
  const auto found = running.find(cpu.second);
  return found == running.end() ? kNoTid : found->second;
}

void VcpuTracker::on_switch(const Event& event, const EventRole::Switch& fields, const CpuKey& place) {
  const auto [host, cpu] = place;
  const Tid next = hosts_[raw(host)].running[cpu] = fields.next_thread(event);
  if (const HostThread thread{host, next}; const Vcpu* vcpu = vcpu_of(thread)) {
    // A VM that is restored or started again has new threads, and the end of the old may not be in the trace.
    HostThread& latest =
        threads_.try_emplace({vcpu->open.vcpu.machine, vcpu->open.vcpu.index}, thread).first->second;
    if (latest != thread) retire(std::exchange(latest, thread), event.time);
  }
  for (auto& [key, vcpu] : vcpus_) {
    if (key.first != host) continue;
    const Tid thread = key.second;
    // It ran, and the kernel did not report its switch in: nobody can be blamed for that time.
    if (thread == event.tid && !vcpu.on_cpu) forget(vcpu, event.time);
    if (vcpu.waiting.size() >= kMostWaiting) {
      if (vcpu.doubt != Doubt::kNone) forget(vcpu, event.time);
      for (const VcpuInterval& interval : std::exchange(vcpu.waiting, {})) vcpu.queue.add(interval);
    }
    if (thread == next) {
      begin_running(vcpu, cpu, event.time);
    } else if (thread == event.tid) {
      vcpu.cpu = cpu;
      stop_running(vcpu, event, fields);
    } else if (vcpu.known && vcpu.open.state == VcpuState::kPreempted && vcpu.cpu == cpu) {
      enter(vcpu, VcpuState::kPreempted, event.time, next);
    }
  }
}

void VcpuTracker::on_waking(const Event& event, const EventRole::Waking& fields, MachineId host) {
  Vcpu* vcpu = vcpu_of({host, fields.woken_thread(event)});
  if (vcpu == nullptr || !vcpu->known) return;
  if (vcpu->on_cpu) {
    vcpu->woken_early = event.time;
    return;
  }
  if (vcpu->open.state == VcpuState::kPreempted) {
    // Only a sleeping thread is woken. So the early waking belonged to an earlier sleep, and the vCPU was
    // not preempted.
    if (vcpu->doubt != Doubt::kMaySleep) return;
    turn_idle(*vcpu);
    if (vcpu->exited && !vcpu->halted) vcpu->open.state = VcpuState::kBlocked;
  }
  if (fields.target_cpu) vcpu->cpu = static_cast<uint32_t>(event.payload[*fields.target_cpu]);
  enter(*vcpu, VcpuState::kPreempted, event.time, running_on({host, vcpu->cpu}));
  vcpu->queue.begin_wait(event.time, false);
  if (vcpu->halted) vcpu->open.exit_reason.clear();
}

void VcpuTracker::on_entry_or_exit(const Event& event, const EventRole& role, MachineId host) {
  Vcpu* vcpu = vcpu_of({host, event.tid});
  if (vcpu == nullptr) return;
  if (!vcpu->on_cpu) forget(*vcpu, event.time);
  // An exit may follow an exit, where the kernel left out an entry.
  close(*vcpu, event.time);
  settle(*vcpu, event.time);
  std::string& reason = vcpu->open.exit_reason;
  reason = role.exit_reason ? exit_reason_of(catalog_.schema(event.schema), event, *role.exit_reason)
                            : std::string();
  vcpu->on_cpu = true;
  vcpu->exited = role.exit_reason.has_value();
  vcpu->halted = is_halt(reason);
  enter(*vcpu,
        role.enters_guest ? VcpuState::kInGuest
        : vcpu->halted    ? VcpuState::kIdle
                          : VcpuState::kHypervisor,
        event.time);
}

void VcpuTracker::on_host_event(const Event& event, const EventRole& role, const CpuKey& cpu) {
  const MachineId host = cpu.first;
  Nanos& last_time = hosts_[raw(host)].last_time;
  if (role.marks_loss) {
    for (auto& [thread, vcpu] : vcpus_) {
      if (thread.first != host) continue;
      close(vcpu, last_time);
      if (vcpu.doubt == Doubt::kNone) settle(vcpu, last_time);
      forget(vcpu, last_time);
      vcpu.exited = vcpu.halted = false;
      vcpu.open.exit_reason.clear();
    }
    hosts_[raw(host)].running.clear();
    return;
  }
  last_time = event.time;
  if (role.switches) {
    on_switch(event, *role.switches, cpu);
  } else if (role.wakes) {
    on_waking(event, *role.wakes, host);
  } else if (role.enters_guest || role.exits_guest) {
    on_entry_or_exit(event, role, host);
  } else if (role.sign == EventRole::Sign::kThreadEnds) {
    retire({host, event.tid}, event.time);
  } else if (Vcpu* vcpu = role.migrates ? vcpu_of({host, tid_in(event, role.migrates->thread)}) : nullptr) {
    vcpu->cpu = static_cast<uint32_t>(event.payload[role.migrates->cpu]);
    if (vcpu->known && vcpu->open.state == VcpuState::kPreempted) {
      enter(*vcpu, VcpuState::kPreempted, event.time, running_on({host, vcpu->cpu}));
    }
  }
}

void VcpuTracker::on_guest_event(const Event& event, const EventRole& role, const CpuKey& cpu) {
  const auto thread = threads_.find(cpu);
  Vcpu* vcpu = thread == threads_.end() ? nullptr : vcpu_of(thread->second);
  if (vcpu == nullptr) return;
  if (role.marker) {
    vcpu->busy_since = kNever;
    return;
  }
  vcpu->queue.confirm();
  if (!role.switches) return;
  const bool busy = role.switches->next_thread(event) != Tid{0};
  vcpu->busy_since = busy ? std::min(vcpu->busy_since, event.time + event.error) : kNever;
}

void VcpuTracker::on_fact(const Event& event, const EventRole& role) {
  if (const auto change = pause_change(catalog_, event, role)) {
    for (auto& [thread, vcpu] : vcpus_) {
      if (vcpu.open.vcpu.machine != change->machine) continue;
      vcpu.paused = change->paused;
      const bool sleeps = vcpu.known && !vcpu.on_cpu && vcpu.open.state != VcpuState::kPreempted;
      if (!sleeps || vcpu.paused == (vcpu.open.state == VcpuState::kPaused)) continue;
      // The word of a pause comes just after the vCPUs have stopped, which did not block them.
      vcpu.busy_since = kNever;
      enter(vcpu, vcpu.paused ? VcpuState::kPaused : VcpuState::kIdle, std::max(event.time, vcpu.open.start));
    }
  } else if (const MachineId host = catalog_.source_of(event.lane).machine;
             trusted_fact(catalog_, event, role) == Fact::kQuota && is_host(host)) {
    auto& samples = hosts_[raw(host)].samples;
    const std::string_view cgroup = event.text(catalog_.schema(event.schema), 0);
    const QuotaSample sample = QuotaSample::of(event);
    const auto earlier = samples.find(cgroup);
    const QuotaSample before = earlier == samples.end() ? sample : earlier->second;
    for (auto& [thread, vcpu] : vcpus_) {
      const ThreadName* name = thread.first == host ? catalog_.thread(host, thread.second) : nullptr;
      if (name == nullptr || !is_within(name->cgroup, cgroup)) continue;
      vcpu.queue.apply(before, sample);
      samples.insert_or_assign(std::string(cgroup), sample);
    }
  }
}

void VcpuTracker::update(std::span<const Event> events) {
  if (catalog_.vcpus().empty()) return;
  for (const Event& event : events) {
    const EventRole& role = roles_.of(event);
    follow_catalog(event.time);
    if (role.fact || role.marker) on_fact(event, role);
    const LaneSpec& lane = catalog_.lane(event.lane).spec;
    const SourceInfo& source = catalog_.source_of(event.lane);
    // Samples have lanes of their own, whose losses hide no switch.
    if (lane.kind != LaneKind::kCpu || (source.role == SourceRole::kProcess && source.name == kProfileSource))
      continue;
    const MachineId machine = source.machine;
    if (!is_host(machine)) {
      on_guest_event(event, role, {machine, lane.cpu});
    } else if (event.route == Route::kOrdered && (role.marks_loss || !role.marker)) {
      on_host_event(event, role, {machine, lane.cpu});
    }
  }
}

void VcpuTracker::catch_up() {
  for (auto& [thread, vcpu] : vcpus_) {
    const Nanos time = hosts_[raw(thread.first)].last_time;
    const Nanos since = vcpu.waiting.empty() ? vcpu.open.start : vcpu.waiting.front().start;
    if (!vcpu.known || vcpu.doubt != Doubt::kNone || time - since < kLongInterval || time <= vcpu.open.start)
      continue;
    const VcpuState state = vcpu.open.state;
    close(vcpu, time);
    for (const VcpuInterval& interval : std::exchange(vcpu.waiting, {})) vcpu.queue.add(interval);
    enter(vcpu, state, time, vcpu.open.preempted_by);
  }
}

void VcpuTracker::finish() {
  while (!vcpus_.empty()) {
    const HostThread thread = vcpus_.begin()->first;
    retire(thread, hosts_[raw(thread.first)].last_time);
  }
}

}  // namespace hvtrace
