#include "model/vcpu_shares.hpp"

namespace hvtrace {
namespace {

// One preemption lasts until the host's next switch on that CPU: far fewer guest switches than this.
constexpr size_t kMaxTurns = 4096;
// A name is needed for a few seconds after a switch, so the table may start again.
constexpr size_t kMaxComms = size_t{1} << 17;

}  // namespace

VcpuShares::VcpuShares(const Catalog& whole, const Catalog& catalog, Output output)
    : whole_(whole),
      catalog_(catalog),
      output_(std::move(output)),
      tracker_(catalog, [this](const VcpuInterval& interval) { add_interval(interval); }) {}

void VcpuShares::add(const Event& event, const EventRole& role) {
  if (whole_.vcpus().empty()) return;
  const LaneSpec& lane = catalog_.lane(event.lane).spec;
  const MachineId machine = catalog_.source_of(event.lane).machine;
  if (role.switches && role.switches->next_name) {
    if (comms_.size() == kMaxComms) comms_.clear();
    comms_[thread_key(machine, role.switches->next_thread(event))] =
        event.text(catalog_.schema(event.schema), *role.switches->next_name);
  }
  tracker_.update({&event, 1});
  processes_.update(event, role);
  if (lane.kind != LaneKind::kCpu || machine == kHostMachine || role.marker) return;
  std::deque<Turn>& turns = turns_[{machine, lane.cpu}];
  const Tid running = role.switches ? role.switches->next_thread(event) : event.tid;
  if (turns.empty() || turns.back().thread != running) turns.push_back({event.time, running});
  if (turns.size() > kMaxTurns) turns.pop_front();
}

Thief VcpuShares::thief_of(MachineId machine, Tid thread, std::optional<MachineId> vm) const {
  const ThreadName* known = catalog_.thread(machine, thread);
  Thief thief{machine, known != nullptr && known->pid > Pid{0} ? raw(known->pid) : raw(thread), {}, vm};
  // Names reach the stream ahead of their time, so the scheduler's word goes first.
  if (const auto comm = comms_.find(thread_key(machine, Tid{thief.id})); comm != comms_.end()) {
    thief.name = comm->second;
  } else if (const ThreadName* process = catalog_.thread(machine, Tid{thief.id});
             process != nullptr || known != nullptr) {
    thief.name = (process != nullptr ? process : known)->name;
  }
  return thief;
}

// Time that went to another vCPU's thread is charged to what that guest ran, as far as it is known.
void VcpuShares::add_preemption(const VcpuInterval& interval) {
  const MachineId host = interval.vcpu.host;
  const auto emit = [&](Nanos start, Nanos end, const Thief& thief) {
    if (start < end) output_({interval.vcpu, VcpuState::kPreempted, start, end, thief});
  };
  const VcpuInfo* other = processes_.vcpu_of(host, interval.preempted_by, interval.start);
  const auto vm =
      other != nullptr ? other->machine : processes_.vm_of(host, interval.preempted_by, interval.start);
  const Thief on_host = thief_of(host, interval.preempted_by, vm);
  if (other == nullptr) return emit(interval.start, interval.end, on_host);

  const std::deque<Turn>& turns = turns_[{other->machine, other->index}];
  auto turn = std::partition_point(turns.begin(), turns.end(),
                                   [&](const Turn& one) { return one.start <= interval.start; });
  Thief thief = turn == turns.begin() ? on_host : thief_of(other->machine, turn[-1].thread, vm);
  Nanos from = interval.start;
  for (; turn != turns.end() && turn->start < interval.end; ++turn) {
    emit(from, turn->start, thief);
    from = std::max(from, turn->start);
    thief = thief_of(other->machine, turn->thread, vm);
  }
  emit(from, interval.end, thief);
}

void VcpuShares::add_interval(const VcpuInterval& interval) {
  if (interval.state == VcpuState::kPreempted && interval.preempted_by != kNoTid)
    return add_preemption(interval);
  if (!has_kvm_events_ && std::exchange(schemas_seen_, whole_.schemas().size()) != whole_.schemas().size())
    has_kvm_events_ = has_kvm_events(whole_);
  const bool unsplit = interval.state == VcpuState::kHypervisor && !has_kvm_events_;
  VcpuShare share{interval.vcpu, unsplit ? VcpuState::kInGuest : interval.state, interval.start,
                  interval.end};
  std::string& exit = exits_[{interval.vcpu.machine, interval.vcpu.index}];
  if (share.state == VcpuState::kInGuest) {
    exit.clear();
  } else if (share.state != VcpuState::kPreempted && !interval.exit_reason.empty()) {
    share.exit_reason = interval.exit_reason;
    share.begins_exit = exit != interval.exit_reason;
    exit = interval.exit_reason;
  }
  output_(share);
}

}  // namespace hvtrace
