#include "analysis/vcpu_summary.hpp"

namespace hvtrace::analysis {
namespace {

// One preemption lasts until the host's next switch on that CPU: far fewer guest switches than this.
constexpr size_t kMaxTurns = 4096;
constexpr size_t kMaxUnchecked = size_t{1} << 16;

}  // namespace

VcpuSummary::VcpuSummary(const Catalog& whole, const Catalog& catalog, Nanos start, Nanos end)
    : catalog_(catalog),
      start_(start),
      slot_length_((end - start_) / int64_t{kTimeSlots} + 1ns),
      has_kvm_events_(has_kvm_events(whole)),
      tracker_(catalog, [this](const VcpuInterval& interval) { add_interval(interval); }) {
  for (const VcpuInfo& info : whole.vcpus()) vcpus_[{info.machine, info.index}];
}

void VcpuSummary::add(const Event& event, const EventRole& role) {
  if (vcpus_.empty()) return;
  const LaneSpec& lane = catalog_.lane(event.lane).spec;
  const MachineId machine = catalog_.source_of(event.lane).machine;
  if (role.switches && role.switches->next_name) {
    comms_[thread_key(machine, role.switches->next_thread(event))] =
        event.text(catalog_.schema(event.schema), *role.switches->next_name);
  }
  tracker_.update({&event, 1});
  if (lane.kind != LaneKind::kCpu) return;
  const auto found = vcpus_.find({machine, lane.cpu});
  if (found == vcpus_.end() || role.marker) return;

  std::deque<Turn>& turns = turns_[found->first];
  const Tid running = role.switches ? role.switches->next_thread(event) : event.tid;
  if (turns.empty() || turns.back().thread != running) turns.push_back({event.time, running});
  if (turns.size() > kMaxTurns) turns.pop_front();

  Vcpu& vcpu = found->second;
  vcpu.unchecked.emplace_back(event.time, event.error);
  if (vcpu.unchecked.size() > kMaxUnchecked) check(vcpu, kNever, vcpu.unchecked.front().first);
}

// Judges the records up to `until`, given that the vCPU next entered the guest at `entered`.
void VcpuSummary::check(Vcpu& vcpu, Nanos entered, Nanos until) {
  for (; !vcpu.unchecked.empty() && vcpu.unchecked.front().first <= until; vcpu.unchecked.pop_front()) {
    const auto [time, error] = vcpu.unchecked.front();
    if (time < vcpu.known_since || time > vcpu.known_until) continue;
    ++vcpu.agreement.checked;
    if (time >= entered) continue;
    // Before what is known, it may have been in the guest.
    const Nanos distance = std::min(entered - time, time - std::max(vcpu.left_guest, vcpu.known_since));
    ++vcpu.agreement.outside;
    vcpu.agreement.beyond_bound += distance > error ? 1 : 0;
    vcpu.agreement.worst = std::max(vcpu.agreement.worst, distance);
  }
}

void VcpuSummary::add_time(Vcpu& vcpu, VcpuState state, Nanos start, Nanos end) const {
  vcpu.times[raw(state)] += end - start;
  for (Nanos at = std::max(start, start_); at < end;) {
    const auto slot = (at - start_) / slot_length_;
    if (slot >= int64_t{kTimeSlots}) return;
    const Nanos until = std::min(end, start_ + (slot + 1) * slot_length_);
    vcpu.slots[static_cast<size_t>(slot)][raw(state)] += until - at;
    at = until;
  }
}

void VcpuSummary::charge(Vcpu& vcpu, MachineId machine, Tid thread, Nanos stolen) {
  const ThreadName* known = catalog_.thread(machine, thread);
  const int32_t id = known != nullptr && known->pid > Pid{0} ? raw(known->pid) : raw(thread);
  Thief& thief = vcpu.thieves[{machine, id}];
  // Names reach the stream ahead of their time, so the scheduler's word goes first.
  if (const auto comm = comms_.find(thread_key(machine, Tid{id})); comm != comms_.end()) {
    thief.name = comm->second;
  } else if (const ThreadName* process = catalog_.thread(machine, Tid{id});
             process != nullptr || known != nullptr) {
    thief.name = (process != nullptr ? process : known)->name;
  }
  thief.stolen += stolen;
  ++thief.times;
}

// Time that went to another vCPU's thread is charged to what that guest ran, as far as it is known.
void VcpuSummary::blame(Vcpu& vcpu, const VcpuInterval& interval) {
  Nanos until = interval.end;
  for (const VcpuInfo& other : catalog_.vcpus()) {
    if (other.thread != interval.preempted_by) continue;
    const std::deque<Turn>& turns = turns_[{other.machine, other.index}];
    for (auto turn = turns.rbegin(); turn != turns.rend() && until > interval.start; ++turn) {
      if (turn->start >= until) continue;
      const Nanos from = std::max(turn->start, interval.start);
      charge(vcpu, other.machine, turn->thread, std::exchange(until, from) - from);
    }
  }
  if (until > interval.start) charge(vcpu, kHostMachine, interval.preempted_by, until - interval.start);
}

void VcpuSummary::add_interval(const VcpuInterval& interval) {
  Vcpu& vcpu = vcpus_[{interval.vcpu.machine, interval.vcpu.index}];
  const bool unsplit = interval.state == VcpuState::kHypervisor && !has_kvm_events_;
  const VcpuState state = unsplit ? VcpuState::kInGuest : interval.state;
  add_time(vcpu, basic_state(state), interval.start, interval.end);
  const Nanos length = interval.end - interval.start;
  if (state == VcpuState::kBlocked) vcpu.blocked += length;
  if (state == VcpuState::kThrottled) vcpu.throttled += length;
  if (state == VcpuState::kPaused) vcpu.paused += length;

  if (interval.start != vcpu.known_until) {
    check(vcpu, kNever, vcpu.known_until);
    vcpu.known_since = interval.start;
  }
  vcpu.known_until = interval.end;
  if (state == VcpuState::kInGuest) {
    check(vcpu, interval.start, interval.end);
    vcpu.left_guest = interval.end;
    end_exit(vcpu);
  } else if (state == VcpuState::kPreempted) {
    if (interval.preempted_by != kNoTid) blame(vcpu, interval);
  } else if (!interval.exit_reason.empty()) {
    Exits* exits = &exits_[{interval.vcpu.machine, interval.exit_reason}];
    if (exits != vcpu.exit) end_exit(vcpu);
    vcpu.exit = exits;
    // A halt is counted, and costs nothing.
    if (state == VcpuState::kHypervisor) vcpu.exit_length += length;
  }
}

// An exit costs the time that the vCPU's thread ran for it, however often it was switched out meanwhile.
void VcpuSummary::end_exit(Vcpu& vcpu) {
  if (vcpu.exit == nullptr) return;
  vcpu.exit->total += vcpu.exit_length;
  vcpu.exit->lengths.add(static_cast<double>(vcpu.exit_length.count()), budget_);
  vcpu.exit = nullptr;
  vcpu.exit_length = 0ns;
}

void VcpuSummary::finish() {
  tracker_.finish();
  for (auto& [key, vcpu] : vcpus_) {
    check(vcpu, kNever, kNever);
    end_exit(vcpu);
  }
}

}  // namespace hvtrace::analysis
