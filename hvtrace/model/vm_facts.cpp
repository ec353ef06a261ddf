#include "model/vm_facts.hpp"

#include "base/lookup.hpp"

namespace hvtrace {
namespace {

// Every fact about a VM starts with its name. What a host says of a VM that runs on another is about a copy
// that a migration is making, or has left behind.
std::optional<MachineId> vm_named_in(const Catalog& catalog, const Event& event) {
  const std::string_view name = event.text(catalog.schema(event.schema), 0);
  const MachineId host = catalog.source_of(event.lane).machine;
  for (const MachineInfo& machine : catalog.machines()) {
    if (machine.id == kHostMachine || !machine.name.starts_with(name)) continue;
    const std::string_view rest = std::string_view(machine.name).substr(name.size());
    const bool is_named = rest.empty() || rest == kHostSuffix + catalog.machine(host).name;
    if (is_named && host_of(catalog, machine.id, event.time) == host) return machine.id;
  }
  return std::nullopt;
}

}  // namespace

bool is_host(const Catalog& catalog, MachineId machine) {
  return machine == kHostMachine || std::ranges::count(catalog.vcpus(), machine, &VcpuInfo::host) > 0;
}

MachineId host_of(const Catalog& catalog, MachineId vm, Nanos time) {
  const VcpuInfo* best = nullptr;
  for (const VcpuInfo& vcpu : catalog.vcpus()) {
    if (vcpu.machine == vm && (best == nullptr || takes_over(vcpu, *best, time))) best = &vcpu;
  }
  return best != nullptr ? best->host : kHostMachine;
}

std::optional<Fact> trusted_fact(const Catalog& catalog, const Event& event, const EventRole& role) {
  if (!role.fact) return std::nullopt;
  const SourceInfo& source = catalog.source_of(event.lane);
  const bool can_know =
      source.user == kNoUid && (role.fact == Fact::kQuota || is_host(catalog, source.machine));
  return can_know ? role.fact : std::nullopt;
}

std::optional<MachineId> vm_of_fact(const Catalog& catalog, const Event& event, const EventRole& role) {
  const auto fact = trusted_fact(catalog, event, role);
  return fact && fact != Fact::kQuota ? vm_named_in(catalog, event) : std::nullopt;
}

std::optional<PauseChange> pause_change(const Catalog& catalog, const Event& event, const EventRole& role) {
  using Sign = EventRole::Sign;
  if (const auto fact = trusted_fact(catalog, event, role); fact == Fact::kPause || fact == Fact::kResume) {
    const auto machine = vm_named_in(catalog, event);
    return machine ? std::optional(PauseChange{*machine, fact == Fact::kPause}) : std::nullopt;
  }
  const bool pauses =
      role.sign == Sign::kStalled && event.text(catalog.schema(event.schema), role.detail) == "paused";
  if (!pauses && role.sign != Sign::kClockBreak && role.sign != Sign::kAttached) return std::nullopt;
  const bool has_better =
      std::any_of(catalog.schemas().begin(), catalog.schemas().end(),
                  [](const Schema& schema) { return schema.category == "vm" && schema.name == "pause"; });
  if (has_better) return std::nullopt;
  return PauseChange{catalog.source_of(event.lane).machine, pauses};
}

bool VmFacts::take_room(size_t entries) {
  room_ -= std::min(room_, entries);
  return room_ > 0;
}

void VmFacts::add_disk(Vm& vm, const Event& event, const Schema& schema) {
  constexpr size_t kFirstLimit = 4;
  const std::string_view name = event.text(schema, 1);
  DiskLimits limits;
  std::copy_n(event.payload + kFirstLimit, limits.per_second.size(), limits.per_second.begin());
  if (!vm.disks.contains(name) && !take_room(4 + name.size() / 32)) return;
  Disk& disk = vm.disks[std::string(name)];
  if ((disk.limits.empty() || disk.limits.back().per_second != limits.per_second) && take_room(2)) {
    if (!disk.limits.empty()) disk.limits.back().until = event.time;
    limits.after = disk.last_sample;
    disk.limits.push_back(limits);
  }
  disk.last_sample = event.time;
}

void VmFacts::add_quota(Quotas& quotas, const Event& event, const Schema& schema) {
  const std::string_view name = event.text(schema, 0);
  if (!quotas.contains(name) && !take_room(4 + name.size() / 32)) return;
  std::vector<QuotaSample>& samples = quotas[std::string(name)];
  const QuotaSample sample = QuotaSample::of(event);
  // Of a run of equal counts, the first and the last say it all.
  if (samples.size() >= 2 && samples[samples.size() - 2].throttled_periods == sample.throttled_periods) {
    samples.back() = sample;
  } else if (take_room(1)) {
    samples.push_back(sample);
  }
}

void VmFacts::update(const Catalog& catalog, const Event& event, const EventRole& role) {
  if (const auto change = pause_change(catalog, event, role)) {
    std::vector<Period>& pauses = vms_[change->machine].pauses;
    const bool paused = !pauses.empty() && pauses.back().end == kNever;
    if (change->paused && !paused && take_room(1)) pauses.push_back({event.time, kNever});
    if (!change->paused && paused) pauses.back().end = event.time;
    return;
  }
  const auto fact = trusted_fact(catalog, event, role);
  if (!fact) return;
  const Schema& schema = catalog.schema(event.schema);
  if (fact == Fact::kQuota) return add_quota(quotas_[catalog.source_of(event.lane).machine], event, schema);
  const auto machine = vm_named_in(catalog, event);
  if (!machine) return;
  Vm& vm = vms_[*machine];
  if (fact == Fact::kHypervisor) vm.manager = event.text(schema, 3);
  if (fact == Fact::kDisk) add_disk(vm, event, schema);
  if (fact == Fact::kVcpuWait && take_room(1)) {
    vm.vcpu_waits[static_cast<uint32_t>(event.payload[1])].push_back(
        {event.time, std::clamp(Nanos{event.integer(2)}, 0ns, kNever)});
  }
}

const VmFacts::Vm& VmFacts::vm(MachineId machine) const { return found_or_empty(vms_, machine); }

const VmFacts::Quotas& VmFacts::quotas(MachineId machine) const { return found_or_empty(quotas_, machine); }

}  // namespace hvtrace
