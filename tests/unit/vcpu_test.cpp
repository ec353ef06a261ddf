#include "model/vcpu_states.hpp"

#include <gtest/gtest.h>

#include "export/perfetto/vcpu_slices.hpp"

namespace hvtrace {
namespace {

// One host CPU, with an event in each nanosecond. Thread 10 is the vCPU whose story is told.
class VcpuStates : public testing::Test {
 protected:
  enum Kind : uint32_t { kSwitch, kWaking, kEntry, kExit, kMigrate, kEnd, kQuota, kPause, kResume };
  static constexpr int64_t kAsleep = 1;
  static constexpr LaneId kOtherCpu{1};
  static constexpr LaneId kGuestCpu{2};
  static constexpr LaneId kFacts{3};

  VcpuStates() {
    for (const Definition& definition : std::vector<Definition>{
             MachineInfo{{}, "host"},
             MachineInfo{MachineId{1}, "a"},
             MachineInfo{MachineId{2}, "b"},
             SourceInfo{},
             LaneInfo{{}, {}, {LaneKind::kCpu}},
             VcpuInfo{MachineId{1}, 0, Tid{10}},
             VcpuInfo{MachineId{2}, 3, Tid{20}},
             ThreadInfo{{}, {Tid{30}, Pid{30}, "hog"}},
             SchemaInfo{SchemaId{kSwitch}, {"sched", "sched_switch", {}, {{"next_pid"}, {"prev_state"}}}},
             SchemaInfo{SchemaId{kWaking}, {"sched", "sched_waking", {}, {{"pid"}, {"target_cpu"}}}},
             SchemaInfo{SchemaId{kEntry}, {"kvm", "kvm_entry", {}, {{"vcpu_id"}, {"rip"}}}},
             SchemaInfo{SchemaId{kExit},
                        {"kvm",
                         "kvm_exit",
                         {},
                         {{"exit_reason", FieldType::kUint, {{12, "HLT"}, {48, "EPT_VIOLATION"}}}, {"rip"}}}},
             SchemaInfo{SchemaId{kMigrate}, {"sched", "sched_migrate_task", {}, {{"pid"}, {"dest_cpu"}}}},
             SchemaInfo{SchemaId{kEnd}, {"sched", "sched_process_exit", {}, {{"pid"}, {"prio"}}}},
             SchemaInfo{SchemaId{kQuota}, fact_schemas()[raw(Fact::kQuota)]},
             SchemaInfo{SchemaId{kPause}, fact_schemas()[raw(Fact::kPause)]},
             SchemaInfo{SchemaId{kResume}, fact_schemas()[raw(Fact::kResume)]},
             SourceInfo{SourceId{1}, MachineId{1}},
             LaneInfo{kOtherCpu, {}, {LaneKind::kCpu, "", 1}},
             LaneInfo{kGuestCpu, SourceId{1}, {LaneKind::kCpu}},
             LaneInfo{kFacts, {}, {LaneKind::kQueue}},
             ThreadInfo{{}, {Tid{10}, Pid{9}, "CPU 0", Pid{1}, "/vms/a/vcpu0"}}}) {
      catalog_.apply(definition);
    }
  }

  void define(const Definition& definition) { catalog_.apply(definition); }
  Nanos now() const { return Nanos{events_.size()} + skipped_; }
  // The interval that is open then lasts this long.
  void last(Nanos length) { skipped_ += length - 1ns; }

  void add_on(LaneId lane, Kind kind, int32_t running, const std::vector<Value>& values) {
    events_.push({now(), 0ns, nullptr, lane, SchemaId{kind}, Tid{running}}, values);
  }
  void sample_quota(const char* cgroup, Nanos throttled, int periods) {
    add_on(kFacts, kQuota, -1, {cgroup, 20, 100, throttled, periods});
  }

  void add(Kind kind, int32_t running, int64_t first = 0, int64_t second = 0) {
    add_on({}, kind, running, {first, second});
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
      if (interval.vcpu.machine != MachineId{1}) return;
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
  Nanos skipped_{};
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
            "in guest, idle for 2, waking up, hypervisor, idle, ");
}

TEST_F(VcpuStates, AnEarlyWakingCountsIfTheVcpuRunsWithNoOther) {
  sleep_after_an_early_waking();
  add(kSwitch, 30, 10);
  EXPECT_EQ(story(), "hypervisor for 2, preempted by hog, preempted by b vCPU 3, preempted by hog, ");
}

TEST_F(VcpuStates, AnEarlyWakingEndsAHaltAsAnyOtherDoes) {
  add(kSwitch, 0, 10);
  add(kExit, 10, 12);
  add(kWaking, 30, 10);
  add(kSwitch, 10, 30, kAsleep);
  add(kSwitch, 30, 10);
  add(kEntry, 10);
  EXPECT_EQ(story(), "hypervisor, idle for 2, preempted by hog, hypervisor, ");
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

TEST_F(VcpuStates, PollingAfterAHaltIsIdleAndASleepAfterAnotherExitIsBlocked) {
  add(kSwitch, 0, 10);
  add(kExit, 10, 12);
  last(200ns);
  add(kEntry, 10);
  add(kExit, 10, 0x0800'0000 | 48);
  add(kSwitch, 10, 0, 2);
  last(50ns);
  add(kWaking, 0, 10);
  add(kSwitch, 0, 10);
  add(kEntry, 10);
  EXPECT_EQ(story(),
            "hypervisor, idle for 200, in guest, hypervisor: EPT_VIOLATION, blocked: EPT_VIOLATION for 50, "
            "waking up, hypervisor: EPT_VIOLATION, ");
}

TEST_F(VcpuStates, APollingVcpuWasPreemptedOnlyIfItThenHadWork) {
  add(kSwitch, 0, 10);
  add(kExit, 10, 12);
  add(kSwitch, 10, 30);
  add(kSwitch, 30, 10);
  add(kEntry, 10);
  add(kExit, 10, 12);
  add(kSwitch, 10, 30);
  add(kSwitch, 30, 10);
  add(kSwitch, 10, 30, kAsleep);
  add(kSwitch, 30, 20);
  EXPECT_EQ(story(), "hypervisor, idle, preempted by hog, idle, in guest, idle, idle for 3, ");
}

TEST_F(VcpuStates, TheThiefIsOnTheCpuThatTheVcpuWasMovedTo) {
  add_on(kOtherCpu, kSwitch, 0, {20, 0});
  add(kSwitch, 10, 30, kAsleep);
  add(kWaking, 30, 10);
  add(kMigrate, 30, 10, 1);
  last(9ns);
  add_on(kOtherCpu, kSwitch, 20, {10, 0});
  // With no record of the move back, neither CPU's thread can be blamed.
  add_on(kOtherCpu, kSwitch, 10, {20, 0});
  add(kSwitch, 30, 10);
  EXPECT_EQ(story(), "idle, preempted by hog, preempted by b vCPU 3 for 9, hypervisor, preempted, ");
}

TEST_F(VcpuStates, AQuotaClearsTheThreadThatHadTheCpuMeanwhile) {
  sample_quota("/vms/a", 0ns, 0);
  sample_quota("/vms/ab", 0ns, 0);
  add(kSwitch, 10, 30);
  last(9ns);
  add(kSwitch, 30, 10);
  add(kSwitch, 10, 30);
  add(kSwitch, 30, 20);
  last(79ns);
  add(kSwitch, 20, 10);
  // Two CPUs were throttled, so the count is twice the wait.
  sample_quota("/vms/a", 160ns, 1);
  sample_quota("/vms/ab", 900ns, 5);
  EXPECT_EQ(story(), "preempted by hog for 9, hypervisor, throttled for 80, ");
}

TEST_F(VcpuStates, LeavingACpuIdleWhileRunnableIsAQuotaEvenWithNoSample) {
  add(kSwitch, 10, 0);
  last(80ms);
  add(kSwitch, 0, 10);
  EXPECT_EQ(story(), "throttled for 80000000, ");
}

TEST_F(VcpuStates, AnEmulatedVcpuIsBlockedIfItSleepsUnderAThread) {
  const auto sleep = [&] {
    add(kSwitch, 10, 0, kAsleep);
    add(kWaking, 0, 10);
    add(kSwitch, 0, 10);
  };
  add(kSwitch, 0, 10);
  add_on(kGuestCpu, kSwitch, 0, {7, 0});
  sleep();
  add_on(kGuestCpu, kSwitch, 7, {0, kAsleep});
  sleep();
  // The guest's records end here, so nothing shows that this thread went on running.
  add_on(kGuestCpu, kSwitch, 0, {7, 0});
  sleep();
  EXPECT_EQ(
      story(),
      "hypervisor for 2, blocked, waking up, hypervisor for 2, idle, waking up, hypervisor for 2, idle, "
      "waking up, ");
}

TEST_F(VcpuStates, APausedVmsVcpuIsNeitherIdleNorBlocked) {
  add(kSwitch, 0, 10);
  add(kExit, 10, 1);
  add_on(kFacts, kPause, -1, {"a"});
  add(kSwitch, 10, 0, kAsleep);
  last(500ns);
  add(kWaking, 0, 10);
  EXPECT_EQ(story(), "hypervisor, hypervisor: 1 for 2, paused for 500, ");
}

TEST_F(VcpuStates, ARestoredVcpusOldThreadGetsNoMoreTime) {
  add(kSwitch, 0, 10);
  add(kEnd, 10, 10);
  add(kSwitch, 10, 11, 16);
  // Thread 11 is not a vCPU yet.
  add(kSwitch, 11, 0, kAsleep);
  last(1000ns);
  define(VcpuInfo{MachineId{1}, 0, Tid{11}, false, now()});
  add(kSwitch, 0, 11);
  add(kSwitch, 11, 0, kAsleep);
  // The trace misses the end of this one.
  define(VcpuInfo{MachineId{1}, 0, Tid{12}, false, now()});
  add(kSwitch, 0, 12);
  last(70ns);
  add(kEntry, 12);
  EXPECT_EQ(story(), "hypervisor, hypervisor, idle, hypervisor for 70, ");
}

}  // namespace
}  // namespace hvtrace
