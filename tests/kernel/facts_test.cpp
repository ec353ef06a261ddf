// What a collector records for an explanation: wake-ups' contexts, block requests, lineage and quotas.
#include <fcntl.h>
#include <sched.h>

#include <future>

#include "base/processes.hpp"
#include "kernel/collecting.hpp"
#include "kernel/test_cgroup.hpp"
#include "sources/facts/disks.hpp"
#include "sources/kernel/thread_table.hpp"

namespace hvtrace::test {
namespace {

using testing::Contains;

class WakeContexts : public CollectingKernel, public testing::WithParamInterface<bool> {
 protected:
  std::set<std::string> contexts_waking(Tid sleeper, Tid waker = kNoTid) {
    std::set<std::string> found;
    for (const Record& record : trace.find("sched:sched_waking")) {
      if (record.numbers.at("pid") == raw(sleeper) && (waker == kNoTid || record.tid == waker))
        found.insert(record.texts.at("context"));
    }
    return found;
  }
};

TEST_P(WakeContexts, TellATimerFromAThread) {
  collector.pass_pages(GetParam());
  ASSERT_EQ(start({{"sched:sched_waking"}}), "");
  std::atomic<Tid> sleeper = kNoTid;
  std::promise<void> release;
  std::thread thread([&] {
    for (int i = 0; i < 5; ++i) std::this_thread::sleep_for(5ms);
    sleeper = this_tid();
    release.get_future().wait();
  });
  const auto blocked = [&] {
    const std::string stat = read_line("/proc/self/task/" + std::to_string(raw(sleeper.load())) + "/stat");
    return stat.find(") S ") != std::string::npos;
  };
  EXPECT_TRUE(eventually(blocked));
  release.set_value();
  thread.join();
  EXPECT_TRUE(run_until([&] { return contexts_waking(sleeper, this_tid()).contains("thread"); }));
  EXPECT_THAT(contexts_waking(sleeper), Contains("interrupt"));
  EXPECT_EQ(page_reports > 0, GetParam());
}

INSTANTIATE_TEST_SUITE_P(InPagesOrNot, WakeContexts, testing::Bool());

using Facts = CollectingKernel;

TEST_F(Facts, AConditionOnTheContextStaysOutOfTheKernel) {
  ASSERT_EQ(start({.patterns = {"sched:sched_waking"}, .where = "args.context == \"interrupt\""}), "");
  EXPECT_THAT(started.warnings, IsEmpty());
  EXPECT_EQ(read_line(instances().at(0) + "/events/sched/sched_waking/filter"), "none");
}

TEST_F(Facts, BlockRequestsPassForAnyProcessAndNameAKnownDisk) {
  const std::string file = built("tests/block-request-" + std::to_string(::getpid()));
  const DiskId disk = disk_holding(built("tests"));
  SKIP_UNLESS(disk != DiskId{0}, "the build folder is on no disk");
  const std::vector<DiskName> disks = this_system().disks;
  EXPECT_EQ(std::ranges::count(disks, disk, &DiskName::disk), 1);
  ASSERT_EQ(start({.patterns = {"default"}, .processes = {this_process()}}), "");
  ASSERT_EQ(run({"dd", "if=/dev/zero", "of=" + file, "bs=4096", "count=1", "conv=fsync"}).status, 0);
  ::unlink(file.c_str());
  const auto has = [&](const char* name) {
    return std::ranges::any_of(trace.find(name), [&](const Record& record) {
      return record.numbers.at("dev") == raw(disk) && record.kind == EventKind::kInstant;
    });
  };
  EXPECT_TRUE(run_until([&] { return has("block:block_rq_issue") && has("block:block_rq_complete"); }));
}

TEST(CpuCgroup, IsOfTheHierarchyThatHasTheController) {
  const CpuCgroup hybrid = parse_cpu_cgroup("5:cpuset:/no\n4:cpu,cpuacct:/a:b\n2:cpuacct:/no\n0::/no\n");
  EXPECT_EQ(hybrid.hierarchy, 4U);
  EXPECT_EQ(hybrid.path, "/a:b");
  EXPECT_EQ(parse_cpu_cgroup("1:name=systemd:/no\n0::/system.slice/db\n").path, "/system.slice/db");
  EXPECT_EQ(parse_cpu_cgroup("0::/" + std::string(5000, 'a')).path.size(), kMaxCgroupPathBytes);
  EXPECT_EQ(parse_cpu_cgroup("nonsense\n0\n:\n").path, "");
}

// CPUs are read in turn, so the events of threads that are gone by then can come in any order.
TEST(ThreadLineage, IsTheSameInEveryOrderOfEvents) {
  constexpr Tid kShell{5'000'001};  // Above any real pid.
  constexpr Tid kServer{5'000'002};
  constexpr Tid kWorker{5'000'003};
  constexpr Tid kSecondWorker{5'000'004};
  constexpr uint64_t kFork = 0;
  constexpr uint64_t kThread = CLONE_THREAD;
  const uint32_t hierarchy = cpu_cgroup_of(this_tid()).hierarchy;
  const std::vector<std::function<void(ThreadTable&)>> events{
      [&](auto& table) { table.created(Ticks{1}, kShell, Tid{::getpid()}, kFork, "shell"); },
      [&](auto& table) { table.moved(Ticks{2}, kShell, hierarchy, "/db"); },
      [&](auto& table) { table.moved(Ticks{3}, kShell, hierarchy + 1, "/of-another-controller"); },
      [&](auto& table) { table.created(Ticks{4}, kServer, kShell, kFork, "server"); },
      [&](auto& table) { table.created(Ticks{5}, kWorker, kServer, kThread, "worker"); },
      [&](auto& table) { table.created(Ticks{6}, kSecondWorker, kWorker, kThread, "second"); },
  };
  std::array<size_t, 6> order{0, 1, 2, 3, 4, 5};
  do {
    ThreadTable table;
    for (const size_t event : order) events[event](table);
    std::map<Tid, ThreadName> last;
    for (const ThreadName& thread : table.take_news()) last[thread.tid] = thread;
    const Pid shell{raw(kShell)};
    ASSERT_EQ(last[kShell], (ThreadName{kShell, shell, "shell", Pid{::getpid()}, "/db"}));
    ASSERT_EQ(last[kSecondWorker], (ThreadName{kSecondWorker, Pid{raw(kServer)}, "second", shell, "/db"}))
        << testing::PrintToString(order);
  } while (std::next_permutation(order.begin(), order.end()));
}

class Quotas : public Collecting {
 protected:
  void SetUp() override {
    NEEDS_CGROUPS();
    Collecting::SetUp();
  }
  std::vector<Record> records_of(const TestCgroup& cgroup) const {
    std::vector<Record> found = trace.find("cgroup:cpu_quota");
    std::erase_if(found, [&](const Record& record) { return record.texts.at("cgroup") != cgroup.path(); });
    return found;
  }
  bool until_last(const TestCgroup& cgroup, const std::string& field, const testing::Matcher<int64_t>& is) {
    return run_until([&] {
      const std::vector<Record> found = records_of(cgroup);
      return !found.empty() && is.Matches(found.back().numbers.at(field));
    });
  }
};

TEST_F(Quotas, OfAnAncestorAreFollowedFromBeingSetToBeingLifted) {
  const TestCgroup early;
  ASSERT_TRUE(early.set_quota(50ms));
  ASSERT_EQ(start({{"cgroup:cpu_quota"}}), "");
  ASSERT_TRUE(until_last(early, "quota_ns", 50'000'000));

  const TestCgroup parent;
  const TestCgroup child(parent, "child");
  collector.flush(0);
  EXPECT_THAT(records_of(parent), IsEmpty());
  ASSERT_TRUE(parent.set_quota(1ms));
  ASSERT_TRUE(until_last(parent, "quota_ns", 1'000'000));
  EXPECT_EQ(records_of(parent).back().numbers.at("period_ns"), 100'000'000);
  EXPECT_EQ(records_of(parent).back().numbers.at("throttled_ns"), 0);

  Background hog({"sh", "-c", "while :; do :; done"});
  ASSERT_TRUE(child.add(hog.process().pid()));
  EXPECT_TRUE(until_last(parent, "throttled_periods", testing::Ge(3)));
  EXPECT_TRUE(until_last(parent, "throttled_ns", testing::Ge(50'000'000)));
  ASSERT_TRUE(parent.set_quota(0ns));
  EXPECT_TRUE(until_last(parent, "quota_ns", 0));
  EXPECT_THAT(records_of(child), IsEmpty());

  // One that is not throttled is repeated, but not with each flush.
  ASSERT_TRUE(run_until([&] { return records_of(early).size() >= 2; }));
  EXPECT_GE(records_of(early)[1].time - records_of(early)[0].time, kFactPeriod);
  stop();
  EXPECT_THAT(live, IsEmpty());
}

TEST_F(Quotas, AreLeftOutWithTheKernelOrByAPattern) {
  const TestCgroup limited;
  ASSERT_TRUE(limited.set_quota(50ms));
  for (const wire::Start& request :
       {wire::Start{.patterns = {"default"}, .kernel = false}, wire::Start{{"vm:*"}}}) {
    ASSERT_EQ(start(request), "");
    collector.flush(0);
    EXPECT_THAT(live, IsEmpty());
  }
}

TEST_F(Quotas, AWatchHasNoNewsOfAQuietTreeAndSeesACgroupThatIsMadeAgain) {
  const TestCgroup top;
  CgroupWatch watch(kOwnMounts);
  const auto news = [&] {
    Words ours;
    for (size_t call = 0; call < CgroupWatch::kMaxFolders / CgroupWatch::kVisitsForACall; ++call) {
      for (const std::string& path : watch.take_news(0ns)) {
        if ((watch.tree()->root + path).starts_with(top.path())) ours.push_back(watch.tree()->root + path);
      }
    }
    return ours;
  };
  EXPECT_THAT(news(), ElementsAre(top.path()));
  EXPECT_THAT(news(), IsEmpty());
  for (int round = 0; round < 2; ++round) {
    const TestCgroup child(top, "child");
    EXPECT_THAT(news(), ElementsAre(child.path()));
    EXPECT_THAT(news(), IsEmpty());
    // Under version 2 a child has no quota until its parent hands the controller down.
    if (!child.set_quota(5ms)) continue;
    EXPECT_THAT(news(), Contains(child.path()));
  }
}

}  // namespace
}  // namespace hvtrace::test
