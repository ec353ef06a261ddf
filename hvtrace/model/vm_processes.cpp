#include "model/vm_processes.hpp"

namespace hvtrace {
namespace {

// Threads are named, and VMs start, while the stream goes on.
constexpr Nanos kAnswerLifetime = 100ms;

}  // namespace

void VmProcesses::update(const Event& event, const EventRole& role) {
  if (role.sign != EventRole::Sign::kThreadEnds) return;
  const VcpuInfo* vcpu = vcpu_of(catalog_.source_of(event.lane).machine, event.tid, event.time);
  if (vcpu == nullptr) return;
  ended_.resize(catalog_.vcpus().size(), kNever);
  ended_[static_cast<size_t>(vcpu - catalog_.vcpus().data())] = event.time;
}

const VcpuInfo* VmProcesses::vcpu_of(MachineId host, Tid thread, Nanos time) const {
  const std::vector<VcpuInfo>& all = catalog_.vcpus();
  for (size_t i = all.size(); i-- > 0;) {
    if (all[i].thread == thread && all[i].host == host && all[i].from <= time && !has_ended(i, time))
      return &all[i];
  }
  return nullptr;
}

std::optional<MachineId> VmProcesses::vm_of(MachineId host, Tid thread, Nanos time) {
  const ThreadName* known = catalog_.thread(host, thread);
  if (known == nullptr || known->pid <= Pid{0}) return std::nullopt;
  if (abs(time - asked_at_) > kAnswerLifetime) {
    asked_at_ = time;
    recent_.clear();
  }
  const auto [answer, is_new] = recent_.try_emplace({host, known->pid});
  const std::vector<VcpuInfo>& all = catalog_.vcpus();
  for (size_t i = 0; is_new && i < all.size(); ++i) {
    const ThreadName* its =
        all[i].host == host && !has_ended(i, time) ? catalog_.thread(host, all[i].thread) : nullptr;
    if (its != nullptr && its->pid == known->pid) answer->second = all[i].machine;
  }
  return answer->second;
}

}  // namespace hvtrace
