#include "analysis/vcpu_summary.hpp"

namespace hvtrace::analysis {
namespace {

constexpr size_t kMaxUnchecked = size_t{1} << 16;

}  // namespace

VcpuSummary::VcpuSummary(const Catalog& whole, const Catalog& catalog, Nanos start, Nanos end)
    : catalog_(catalog),
      start_(start),
      slot_length_((end - start_) / int64_t{kTimeSlots} + 1ns),
      shares_(whole, catalog, [this](const VcpuShare& share) { add_share(share); }) {
  for (const VcpuInfo& info : whole.vcpus()) vcpus_[{info.machine, info.index}];
}

void VcpuSummary::add(const Event& event, const EventRole& role) {
  if (vcpus_.empty()) return;
  const LaneSpec& lane = catalog_.lane(event.lane).spec;
  const MachineId machine = catalog_.source_of(event.lane).machine;
  shares_.add(event, role);
  if (lane.kind != LaneKind::kCpu) return;
  const auto found = vcpus_.find({machine, lane.cpu});
  if (found == vcpus_.end() || role.marker) return;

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

void VcpuSummary::add_share(const VcpuShare& share) {
  Vcpu& vcpu = vcpus_[{share.vcpu.machine, share.vcpu.index}];
  const VcpuState state = share.state;
  add_time(vcpu, basic_state(state), share.start, share.end);
  const Nanos length = share.end - share.start;
  if (state == VcpuState::kBlocked) vcpu.blocked += length;
  if (state == VcpuState::kThrottled) vcpu.throttled += length;
  if (state == VcpuState::kPaused) vcpu.paused += length;

  if (share.start != vcpu.known_until) {
    check(vcpu, kNever, vcpu.known_until);
    vcpu.known_since = share.start;
  }
  vcpu.known_until = share.end;
  if (state == VcpuState::kInGuest) {
    check(vcpu, share.start, share.end);
    vcpu.left_guest = share.end;
  } else if (share.thief) {
    Theft& theft = vcpu.thieves[{share.thief->machine, share.thief->id}];
    if (!share.thief->name.empty()) theft.name = share.thief->name;
    theft.stolen += length;
    ++theft.times;
  } else if (share.begins_exit) {
    end_exit(vcpu);
    vcpu.exit = &exits_[{share.vcpu.machine, std::string(share.exit_reason)}];
  }
  // A halt is counted, and costs nothing.
  if (state == VcpuState::kHypervisor && !share.exit_reason.empty()) vcpu.exit_length += length;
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
  shares_.finish();
  for (auto& [key, vcpu] : vcpus_) {
    check(vcpu, kNever, kNever);
    end_exit(vcpu);
  }
}

}  // namespace hvtrace::analysis
