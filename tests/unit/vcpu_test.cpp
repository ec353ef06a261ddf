#include "model/vcpu_states.hpp"

#include <gtest/gtest.h>

#include "export/perfetto/vcpu_slices.hpp"

namespace hvtrace {
namespace {

// One host CPU, with an event in each nanosecond. Thread 10 is the vCPU whose story is told.
class VcpuStates : public testing::Test {
 protected:
  enum Kind : uint32_t { kSwitch, kWaking, kEntry, kExit };
  static constexpr int64_t kAsleep = 1;

  VcpuStates() {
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
      catalog_.apply(definition);
    }
  }

  void add(Kind kind, int32_t running, int64_t first = 0, int64_t second = 0) {
    events_.push({Nanos{events_.size()}, 0ns, nullptr, {}, SchemaId{kind}, Tid{running}},
                 std::array<Value, 2>{first, second});
  }

  // It is woken while it still runs, and then leaves its CPU to sleep. The hog and vCPU 3 of b follow it
  // there.
  void sleep_after_an_early_waking() {
    add(kSwitch, 0, 10);
    add(kWaking, 30, 10);
    add(kSwitch, 10, 30, kAsleep);
    add(kSwitch, 30, 20);
    add(kSwitch, 20, 30, kAsleep);
  }

  // Each interval's label, and its length if that is not 1 ns.
  std::string story() {
    std::string text;
    VcpuTracker tracker(catalog_, [&](const VcpuInterval& interval) {
      if (interval.vcpu.thread != Tid{10}) return;
      const Nanos length = interval.end - interval.start;
      text += perfetto::label_of(interval, catalog_) +
              (length == 1ns ? "" : " for " + std::to_string(length.count())) + ", ";
    });
    tracker.update(events_.events());
    tracker.finish();
    return text;
  }

 private:
  Catalog catalog_;
  EventBuffer events_;
};

TEST_F(VcpuStates, GuestHypervisorPreemptedAndIdleAreToldApart) {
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

  EXPECT_EQ(story(),
            "hypervisor, in guest, hypervisor: 99, preempted by hog, preempted by b vCPU 3, hypervisor: 99, "
            "in guest, hypervisor: HLT, idle, waking up, hypervisor: HLT, idle, ");
}

TEST_F(VcpuStates, AnEarlyWakingCountsIfTheVcpuRunsWithNoOther) {
  sleep_after_an_early_waking();
  add(kSwitch, 30, 10);
  EXPECT_EQ(story(), "hypervisor for 2, preempted by hog, preempted by b vCPU 3, preempted by hog, ");
}

TEST_F(VcpuStates, NobodyIsBlamedForASleepThatASecondWakingShows) {
  sleep_after_an_early_waking();
  add(kWaking, 30, 10);
  add(kSwitch, 30, 10);
  EXPECT_EQ(story(), "hypervisor for 2, idle for 3, preempted by hog, ");
}

TEST_F(VcpuStates, NobodyIsBlamedIfTheTraceEndsBeforeItTells) {
  sleep_after_an_early_waking();
  EXPECT_EQ(story(), "hypervisor for 2, ");
}

TEST_F(VcpuStates, AnEarlyWakingEndsOneSleepOnly) {
  sleep_after_an_early_waking();
  add(kSwitch, 30, 10);
  add(kSwitch, 10, 30, kAsleep);
  add(kSwitch, 30, 20);
  EXPECT_EQ(
      story(),
      "hypervisor for 2, preempted by hog, preempted by b vCPU 3, preempted by hog, hypervisor, idle, ");
}

TEST_F(VcpuStates, ALongDoubtIsGivenUpAsUnknown) {
  sleep_after_an_early_waking();
  for (int turn = 0; turn < 3000; ++turn) {
    add(kSwitch, 30, 20);
    add(kSwitch, 20, 30);
  }
  add(kSwitch, 30, 10);
  add(kEntry, 10);
  EXPECT_EQ(story(), "hypervisor for 2, hypervisor, ");
}

}  // namespace
}  // namespace hvtrace
