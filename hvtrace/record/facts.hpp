// Records of what no tracepoint tells: the limits, processes, pauses and migrations of VMs, and the quotas of
// cgroups. Those that describe a state are repeated, so that a window or a snapshot has them too.
#pragma once

#include "base/units.hpp"
#include "record/schema.hpp"

namespace hvtrace {

enum class Fact : uint8_t { kHypervisor, kDisk, kPause, kResume, kQuota, kVcpuWait, kMigration };

// Indexed by Fact. `vm` is a machine's name, and a limit of 0 is no limit.
inline std::vector<Schema> fact_schemas() {
  const auto text = [](const char* name) { return Field{name, FieldType::kString}; };
  const auto number = [](const char* name) { return Field{name, FieldType::kUint}; };
  constexpr EventKind kInstant = EventKind::kInstant;
  return {
      // The process that runs the VM. `manager` is "libvirt" or empty.
      {"vm", "hypervisor", kInstant, {text("vm"), number("pid"), text("cgroup"), text("manager")}},
      // `disk` is the hypervisor's name for it, and `host_disk` the DiskId that holds `backing`, or 0.
      {"vm",
       "disk",
       kInstant,
       {text("vm"), text("disk"), text("backing"), number("host_disk"), number("iops"), number("read_iops"),
        number("write_iops"), number("bytes"), number("read_bytes"), number("write_bytes")}},
      {"vm", "pause", kInstant, {text("vm")}},
      {"vm", "resume", kInstant, {text("vm")}},
      // A cgroup of the record's own machine that has a CPU quota. The last two count up from its creation.
      {"cgroup",
       "cpu_quota",
       kInstant,
       {text("cgroup"), number("quota_ns"), number("period_ns"), number("throttled_ns"),
        number("throttled_periods")}},
      // How long a vCPU's thread has waited for a CPU in all. Only where the host's scheduler is not
      // recorded.
      {"vm", "vcpu_wait", kInstant, {text("vm"), number("vcpu"), number("waited_ns")}},
      // `direction` is "in" when the VM resumes on this host, and "out" when it has left.
      {"vm", "migration", kInstant, {text("vm"), text("uuid"), text("direction")}},
  };
}

// The values of the field `context`, which wake-ups have at their end.
enum class WakeContext : uint8_t { kThread, kSoftirq, kInterrupt, kNmi };

// A wake-up inside an interrupt has the id of the thread that was interrupted, which did not cause it.
inline Field wake_context_field() {
  return {"context",
          FieldType::kUint,
          {{raw(WakeContext::kThread), "thread"},
           {raw(WakeContext::kSoftirq), "softirq"},
           {raw(WakeContext::kInterrupt), "interrupt"},
           {raw(WakeContext::kNmi), "nmi"}}};
}

}  // namespace hvtrace
