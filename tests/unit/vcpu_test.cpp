#include "model/vcpu_states.hpp"

#include <gtest/gtest.h>

#include "export/perfetto/vcpu_slices.hpp"

namespace hvtrace {
namespace {

TEST(VcpuTracker, TellsGuestHypervisorPreemptedAndIdleApart) {
  enum Kind : uint32_t { kSwitch, kWaking, kEntry, kExit };
  Catalog catalog;
  for (const Definition& definition : std::vector<Definition>{
           MachineInfo{{}, "host"}, MachineInfo{MachineId{1}, "a"}, MachineInfo{MachineId{2}, "b"},
           SourceInfo{}, LaneInfo{{}, {}, {LaneKind::kCpu}}, VcpuInfo{MachineId{1}, 0, Tid{10}},
           VcpuInfo{MachineId{2}, 3, Tid{20}}, ThreadInfo{{}, {Tid{30}, Pid{30}, "hog"}},
           SchemaInfo{SchemaId{kSwitch}, {"sched", "sched_switch", {}, {{"next_pid"}, {"prev_state"}}}},
           SchemaInfo{SchemaId{kWaking}, {"sched", "sched_waking", {}, {{"pid"}, {"target_cpu"}}}},
           SchemaInfo{SchemaId{kEntry}, {"kvm", "kvm_entry", {}, {{"vcpu_id"}, {"rip"}}}},
           SchemaInfo{
               SchemaId{kExit},
               {"kvm", "kvm_exit", {}, {{"exit_reason", FieldType::kUint, {{12, "HLT"}}}, {"rip"}}}}}) {
    catalog.apply(definition);
  }
  EventBuffer events;
  const auto add = [&](Kind kind, int32_t running, int64_t first = 0, int64_t second = 0) {
    events.push({Nanos{events.size()}, 0ns, nullptr, {}, SchemaId{kind}, Tid{running}},
                std::array<Value, 2>{first, second});
  };
  add(kSwitch, 0, 10);
  add(kEntry, 10);
  add(kExit, 10, 99);
  add(kSwitch, 10, 30, 0x100);
  add(kSwitch, 30, 20, 1);
  add(kSwitch, 20, 10, 1);
  add(kEntry, 10);
  add(kExit, 10, 12);
  add(kSwitch, 10, 0, 1);
  add(kWaking, 0, 10);
  add(kSwitch, 0, 10);
  // The switch from 30 back to 10 is missing, so that preemption's length is not known.
  add(kSwitch, 10, 30);
  add(kSwitch, 10, 0, 1);
  add(kWaking, 0, 10);

  std::string story;
  VcpuTracker tracker(catalog, [&](const VcpuInterval& interval) {
    EXPECT_TRUE(interval.vcpu.thread != Tid{10} || interval.end == interval.start + 1ns);
    if (interval.vcpu.thread == Tid{10}) story += perfetto::label_of(interval, catalog) + ", ";
  });
  tracker.update(events.events());
  tracker.finish();
  EXPECT_EQ(story,
            "hypervisor, in guest, hypervisor: 99, preempted by hog, preempted by b vCPU 3, hypervisor: 99, "
            "in guest, "
            "hypervisor: HLT, idle, waking up, hypervisor: HLT, idle, ");
}

}  // namespace
}  // namespace hvtrace
