#include "metrics/vm_metrics.hpp"

#include <fmt/core.h>

#include "model/vm_facts.hpp"

namespace hvtrace::metrics {
namespace {

constexpr Nanos kForgetAfter = 5min;
// The processors have about 80 reasons, and a VM meets a dozen.
constexpr size_t kMostExitReasons = 32;

constexpr Family kVcpuSeconds{"hvtrace_vcpu_seconds_total", "counter", "Time of a vCPU in each state."};
constexpr Family kTakenSeconds{"hvtrace_vcpu_taken_seconds_total", "counter",
                               "Time that a VM's vCPUs were preempted, by who had their CPUs."};
constexpr Family kExitCount{"hvtrace_vcpu_exits_total", "counter", "Exits from the guest to KVM, by reason."};
constexpr Family kExitSeconds{"hvtrace_vcpu_exit_seconds_total", "counter",
                              "Time that the hypervisor ran for exits, by reason."};
constexpr Family kDiskSeconds{"hvtrace_disk_request_seconds", "histogram",
                              "Latency of block requests: in the guest, and of its hypervisor on the host."};
constexpr Family kClockBound{"hvtrace_clock_bound_seconds", "gauge",
                             "The widest error bound of the guest's clock since the last update."};
constexpr Family kClockBreaks{"hvtrace_clock_breaks_total", "counter",
                              "Times that the guest's clock stopped or jumped."};
constexpr Family kLostRecords{"hvtrace_lost_records_total", "counter",
                              "Records of a machine that these metrics did not get."};
constexpr Family kHorizon{"hvtrace_horizon_timestamp_seconds", "gauge",
                          "The time up to which records have been counted."};

}  // namespace

std::vector<std::string> VmMetrics::patterns() {
  return {"host/sched:sched_switch",
          "host/sched:sched_waking",
          "host/sched:sched_migrate_task",
          "host/sched:sched_process_exit",
          "host/kvm:kvm_entry",
          "host/kvm:kvm_exit",
          "host/cgroup:cpu_quota",
          "host/vm:*",
          "block:block_rq_insert",
          "block:block_rq_issue",
          "block:block_rq_complete"};
}

VmMetrics::VmMetrics()
    : vcpus_(catalog_, catalog_, [this](const VcpuShare& share) { add_share(share); }),
      requests_(catalog_, [this](MachineId machine, const BlockRequest& request, Nanos) {
        add_request(machine, request);
      }) {}

void VmMetrics::Latencies::add(Nanos latency) {
  ++counts[static_cast<size_t>(std::ranges::lower_bound(kLatencyLimits, latency) - kLatencyLimits.begin())];
  sum += std::min(latency, kNever - sum);
}

VmMetrics::Vm& VmMetrics::vm_seen(MachineId machine) {
  Vm& vm = vms_[machine];
  vm.seen = horizon_;
  return vm;
}

ThiefSeries::Key VmMetrics::key_of(const VcpuShare& share) const {
  if (!share.thief) return {"unknown", ""};
  const Thief& thief = *share.thief;
  if (thief.vm) return {thief.vm == share.vcpu.machine ? "itself" : "vm", catalog_.machine(*thief.vm).name};
  if (thief.id == 0) return {"idle", ""};
  // The kernel's threads are named for their CPUs, as in kworker/3:1 and ksoftirqd/3.
  return {"process", std::string(thief.name.substr(0, thief.name.find('/', 1)))};
}

void VmMetrics::add_share(const VcpuShare& share) {
  Vm& vm = vm_seen(share.vcpu.machine);
  const Nanos length = share.end - share.start;
  vm.vcpus[share.vcpu.index][raw(share.state)] += length;
  if (share.state == VcpuState::kPreempted) vm.thieves.add(key_of(share), length);
  if (share.exit_reason.empty()) return;
  auto exits = vm.exits.find(share.exit_reason);
  if (exits == vm.exits.end())
    exits =
        vm.exits.try_emplace(std::string(vm.exits.size() < kMostExitReasons ? share.exit_reason : "other"))
            .first;
  exits->second.count += share.begins_exit ? 1 : 0;
  if (share.state == VcpuState::kHypervisor) exits->second.time += length;
}

void VmMetrics::add_request(MachineId machine, const BlockRequest& request) {
  if (machine != kHostMachine) return vm_seen(machine).in_guest.add(request.end - request.start);
  if (const auto vm = vcpus_.processes().vm_of(machine, request.submitter, request.start))
    vm_seen(*vm).on_host.add(request.end - request.start);
}

void VmMetrics::take(std::span<const Event> events) {
  for (const Event& event : events) {
    const EventRole& role = roles_.of(event);
    vcpus_.add(event, role);
    requests_.add(event, role);
    const MachineId machine = catalog_.source_of(event.lane).machine;
    if (machine == kHostMachine) {
      if (role.marks_loss) lost_on_host_ += event.payload[0];
      if (const auto vm = role.fact ? vm_of_fact(catalog_, event, role) : std::nullopt) vm_seen(*vm);
      continue;
    }
    Vm& vm = vm_seen(machine);
    if (role.marks_loss) vm.lost += event.payload[0];
    if (role.sign == EventRole::Sign::kClockBreak) ++vm.breaks;
    // What a guest brings along from its boot or from another host says nothing of its clock today.
    if (event.route != Route::kDeferred && !role.marker)
      vm.bound = std::max(vm.bound.value_or(0ns), event.error);
  }
}

void VmMetrics::write(const SharedBatch& batch) {
  catalog_ = batch->catalog;
  horizon_ = std::max({horizon_, batch->horizon, catalog_.trace().start});
  // An idle guest has no records, and its clock is sampled all the same.
  for (const Definition& definition : batch->definitions) {
    const auto* knot = std::get_if<ClockKnot>(&definition);
    if (knot == nullptr || catalog_.source(knot->source).role != SourceRole::kCollector) continue;
    std::optional<Nanos>& bound = vm_seen(catalog_.source(knot->source).machine).bound;
    bound = std::max(bound.value_or(0ns), knot->error);
  }
  std::vector<Event> side(batch->side.begin(), batch->side.end());
  sort_by_time(side);
  take(side);
  take(batch->events);
}

bool VmMetrics::knows(const std::string& vm) const {
  return std::ranges::any_of(vms_,
                             [&](const auto& entry) { return catalog_.machine(entry.first).name == vm; });
}

void VmMetrics::expose_latencies(Exposition& out, const std::string& vm, const char* side,
                                 const Latencies& latencies) {
  uint64_t count = 0;
  for (size_t i = 0; i < latencies.counts.size(); ++i) {
    count += latencies.counts[i];
    const std::string limit =
        i < kLatencyLimits.size()
            ? fmt::format("{}", std::chrono::duration<double>(kLatencyLimits[i]).count())
            : "+Inf";
    out.count(kDiskSeconds, {{"vm", vm}, {"side", side}, {"le", limit}}, count, "_bucket");
  }
  out.add(kDiskSeconds, {{"vm", vm}, {"side", side}}, latencies.sum, "_sum");
  out.count(kDiskSeconds, {{"vm", vm}, {"side", side}}, count, "_count");
}

void VmMetrics::expose_vm(Exposition& out, const std::string& name, Vm& vm) {
  for (const auto& [index, times] : vm.vcpus) {
    for (uint8_t state = 0; const Nanos time : times) {
      out.add(kVcpuSeconds,
              {{"vm", name},
               {"vcpu", std::to_string(index)},
               {"state", std::string(name_of(VcpuState{state++}))}},
              time);
    }
  }
  vm.thieves.settle();
  for (const auto& [thief, series] : vm.thieves.series())
    out.add(kTakenSeconds, {{"vm", name}, {"kind", std::string(thief.first)}, {"thief", thief.second}},
            series.total);
  out.add(kTakenSeconds, {{"vm", name}, {"kind", "other"}, {"thief", ""}}, vm.thieves.rest());
  for (const auto& [reason, exits] : vm.exits) {
    out.count(kExitCount, {{"vm", name}, {"reason", reason}}, exits.count);
    out.add(kExitSeconds, {{"vm", name}, {"reason", reason}}, exits.time);
  }
  expose_latencies(out, name, "guest", vm.in_guest);
  expose_latencies(out, name, "host", vm.on_host);
  if (const auto bound = std::exchange(vm.bound, std::nullopt)) out.add(kClockBound, {{"vm", name}}, *bound);
  out.count(kClockBreaks, {{"vm", name}}, vm.breaks);
  out.count(kLostRecords, {{"machine", name}}, vm.lost);
}

void VmMetrics::expose(Exposition& out) {
  vcpus_.catch_up();
  std::erase_if(vms_, [this](const auto& entry) { return horizon_ - entry.second.seen > kForgetAfter; });
  for (auto& [machine, vm] : vms_) expose_vm(out, catalog_.machine(machine).name, vm);
  out.count(kLostRecords, {{"machine", "host"}}, lost_on_host_);
  if (horizon_ > -kNever)
    out.add(kHorizon, {}, catalog_.trace().wall_clock_at_start + (horizon_ - catalog_.trace().start));
}

}  // namespace hvtrace::metrics
