// What a trace tells of its VMs and cgroups, apart from tracepoints: pauses, limits and quotas.
#pragma once

#include <array>
#include <map>

#include "model/event_roles.hpp"
#include "model/quotas.hpp"

namespace hvtrace {

// In a merged trace, VMs of one name on different hosts are NAME and NAME@HOST.
inline constexpr char kHostSuffix = '@';

// Of two definitions of a vCPU, whether the first is nearer to holding at that time.
inline bool takes_over(const VcpuInfo& vcpu, const VcpuInfo& other, Nanos time) {
  return other.from > time ? vcpu.from < other.from : vcpu.from <= time && vcpu.from >= other.from;
}

// Whether the machine is the host, or a further host of a merged trace.
bool is_host(const Catalog& catalog, MachineId machine);
// The machine that runs the VM at that time.
MachineId host_of(const Catalog& catalog, MachineId vm, Nanos time);

// The record's fact, unless it comes from a source that cannot know it. Any program may name an event so.
std::optional<Fact> trusted_fact(const Catalog& catalog, const Event& event, const EventRole& role);

// The VM that a trusted fact is about.
std::optional<MachineId> vm_of_fact(const Catalog& catalog, const Event& event, const EventRole& role);

struct PauseChange {
  MachineId machine;
  bool paused;
};

// From the hypervisor's word, or from the markers, which are all that release 1.0 has.
std::optional<PauseChange> pause_change(const Catalog& catalog, const Event& event, const EventRole& role);

struct Period {
  Nanos start{};
  Nanos end{};
};

struct DiskLimits {
  enum Limit : uint8_t { kRequests, kReads, kWrites, kBytes, kReadBytes, kWriteBytes, kCount };

  Nanos after = -kNever;  // The last sample that had other limits. These were set at some time after it.
  Nanos until = kNever;   // Likewise, the first later one.
  std::array<uint64_t, kCount> per_second{};  // 0 for none.
};

// Gathers a whole trace's facts. Repeats take no room, and it keeps a bounded number of changes.
class VmFacts {
 public:
  struct Disk {
    std::vector<DiskLimits> limits;  // In order. Neighbours overlap.
    Nanos last_sample = -kNever;
  };
  struct WaitSample {
    Nanos time;
    Nanos waited;
  };
  struct Vm {
    std::string manager;
    std::vector<Period> pauses;  // In order. One that has not ended ends at kNever.
    std::map<std::string, Disk, std::less<>> disks;
    std::map<uint32_t, std::vector<WaitSample>> vcpu_waits;
  };
  using Quotas = std::map<std::string, std::vector<QuotaSample>, std::less<>>;  // By cgroup.

  void update(const Catalog& catalog, const Event& event, const EventRole& role);

  // Both are empty for a machine with no facts.
  const Vm& vm(MachineId machine) const;
  const Quotas& quotas(MachineId machine) const;
  bool overflowed() const { return room_ == 0; }

 private:
  bool take_room(size_t entries);
  void add_disk(Vm& vm, const Event& event, const Schema& schema);
  void add_quota(Quotas& quotas, const Event& event, const Schema& schema);

  std::map<MachineId, Vm> vms_;
  std::map<MachineId, Quotas> quotas_;
  size_t room_ = size_t{1} << 19;  // In entries of about 40 bytes.
};

}  // namespace hvtrace
