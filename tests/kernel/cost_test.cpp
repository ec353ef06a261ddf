// What keeps a collector cheap: passing pages on, waking on fill level, and leaving out its own system calls.
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <atomic>

#include "base/machine_clock.hpp"
#include "base/text.hpp"
#include "collector/request_rules.hpp"
#include "kernel/collecting.hpp"
#include "sources/kernel/step_queue.hpp"

namespace hvtrace::test {
namespace {

using testing::Contains;
using testing::Not;

int turns_in(EventLoop& loop, Nanos time) {
  int turns = 0;
  loop.run_until([&] { return ++turns < 0; }, time);
  return turns;
}

// Returns the thread that made the calls. Their `whence` is the pid, which tells them from other programs'.
Tid seek_in_a_thread(int64_t count) {
  Tid tid{};
  std::jthread([&] {
    tid = this_tid();
    ::pthread_setname_np(::pthread_self(), "seeker");
    for (int64_t i = 0; i < count; ++i) ::lseek(-1, i, ::getpid());
  }).join();
  return tid;
}

// A process that seeks to its own pid until it is destroyed.
class SeekingChild {
 public:
  SeekingChild() : pid_(::fork()) {
    for (; pid_ == 0; ::usleep(1000)) seek(::getpid());
  }
  SeekingChild(const SeekingChild&) = delete;
  ~SeekingChild() {
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
  }
  pid_t pid() const { return pid_; }

 private:
  pid_t pid_;
};

TEST_F(CollectingKernel, PagesGiveTheSameRecordsNamesAndLossesAsDecodingInPlace) {
  for (const bool passing : {false, true}) {
    collector.pass_pages(passing);
    ASSERT_EQ(start({.patterns = {kSeek, "task:task_rename"},
                     .buffer_bytes = 64 << 10,
                     .where = "args.whence == " + std::to_string(::getpid())}),
              "");
    const Tid few = seek_in_a_thread(100);
    EXPECT_EQ(numbers(kSeek, "offset", few).size(), 100U);
    EXPECT_EQ(numbers(kSeek, "offset", few).back(), 99);
    EXPECT_EQ(thread_names[few], "seeker");
    const auto is_renaming = [&](const Record& one) {
      return one.tid == few && one.texts.at("newcomm") == "seeker";
    };
    EXPECT_EQ(std::ranges::count_if(trace.find("task:task_rename"), is_renaming), 1);
    EXPECT_THAT(trace.find("task:task_newtask"), IsEmpty());

    lost = 0;
    const Tid many = seek_in_a_thread(20'000);
    const size_t kept = numbers(kSeek, "offset", many).size();
    EXPECT_LT(kept, 20'000U);
    // The events that name the machine's threads may be among the lost too.
    EXPECT_GE(kept + lost, 20'000U);
    stop();
    EXPECT_EQ(page_reports > 0, passing);
  }
}

TEST_F(CollectingKernel, AFillingBufferIsReadWithNoFlush) {
  // The small one is below what the kernel's wake-ups are used for.
  for (const uint64_t bytes : {1U << 20, 64U << 10}) {
    ASSERT_EQ(start({.patterns = {kSeek}, .buffer_bytes = bytes, .processes = {this_process()}}), "");
    for (int round = 0; round < 4; ++round) {
      trace.records.clear();
      // A third of one buffer, so that one of two CPUs passes the mark even if the thread moves.
      seek_in_a_thread(static_cast<int64_t>(bytes / 3 / 44));
      EXPECT_TRUE(loop.run_until([&] { return !trace.records.empty(); }, 30s));
    }
    stop();
    EXPECT_EQ(lost, 0U);
  }
}

TEST_F(CollectingKernel, QuietBuffersNeedNoTimer) {
  SKIP_UNLESS(std::stod(this_system().release) >= 6.1, "older kernels wake a reader for every entry");
  ASSERT_EQ(start({.patterns = {kSeek}, .processes = {this_process()}}), "");
  seek(1);
  EXPECT_LE(turns_in(loop, 300ms), 4);
}

TEST_F(CollectingKernel, AHeldCollectorDoesNotSpinOnAFullBuffer) {
  ASSERT_EQ(start({.patterns = {kSeek}, .buffer_bytes = 1 << 20, .processes = {this_process()}}), "");
  collector.hold(true);
  seek_in_a_thread(10'000);
  const Nanos began = absolute_now();
  const int turns = turns_in(loop, 100ms);
  EXPECT_LE(turns, 5 + (absolute_now() - began) / 10ms);
  EXPECT_THAT(trace.records, IsEmpty());
  collector.hold(false);
  EXPECT_TRUE(loop.run_until([&] { return trace.records.size() >= 10'000; }, 30s));
}

TEST_F(Collecting, AQuietProgramNeedsNoTimerAndWakesTheCollectorWhenItsRingFills) {
  ASSERT_EQ(start({.patterns = {"app:*"}, .kernel = false, .buffer_bytes = 256 << 10}), "");
  Background program({built("tests/traced-app"), "steady", "1000000"},
                     {"HVTRACE_SOCKET=" + collector.socket_path()});
  ASSERT_TRUE(run_until([&] { return !trace.records.empty(); }));
  program.process().signal(SIGSTOP);
  EXPECT_TRUE(eventually([&] { return turns_in(loop, 100ms) <= 3; }));
  trace.records.clear();
  program.process().signal(SIGCONT);
  EXPECT_TRUE(loop.run_until([&] { return !trace.records.empty(); }, 60s));
  EXPECT_EQ(lost, 0U);
}

TEST_F(CollectingKernel, OwnSystemCallsAreLeftOutUnlessAskedFor) {
  const SeekingChild keeper;
  const SeekingChild other;
  const auto filter = [] {
    return read_line(instances().at(0) + "/events/syscalls/sys_enter_lseek/filter") + "&";
  };
  const auto term_for = [](pid_t thread) { return "common_pid!=" + std::to_string(thread) + "&"; };
  ASSERT_EQ(start({.patterns = {kSeek}}, false), "");
  EXPECT_THAT(filter(), HasSubstr(term_for(::getpid())));
  seek(1);
  EXPECT_THAT(numbers(kSeek, "offset", seek_in_a_thread(10)), IsEmpty());
  EXPECT_THAT(numbers(kSeek, "offset"), IsEmpty());
  EXPECT_TRUE(run_until([&] { return !numbers(kSeek, "offset", Tid{keeper.pid()}).empty(); }));

  // The kernel's filter follows new threads and new processes.
  collector.set_own_processes({Pid{keeper.pid()}});
  std::atomic<pid_t> later = 0;
  const std::jthread thread([&](const std::stop_token& stop) {
    for (later = ::gettid(); !stop.stop_requested(); ::usleep(1000)) seek(2);
  });
  EXPECT_TRUE(run_until([&] { return filter().find(term_for(later)) != std::string::npos; }));
  EXPECT_THAT(filter(), HasSubstr(term_for(keeper.pid())));
  trace.records.clear();
  EXPECT_TRUE(run_until([&] { return numbers(kSeek, "offset", Tid{other.pid()}).size() >= 10; }));
  for (const pid_t own : {keeper.pid(), later.load()})
    EXPECT_THAT(numbers(kSeek, "offset", Tid{own}), IsEmpty());

  // Naming the process asks for them, and so does --trace-self.
  ASSERT_EQ(start({.patterns = {kSeek}, .processes = {this_process()}}, false), "");
  seek(7001);
  EXPECT_THAT(numbers(kSeek, "offset"), Contains(7001));
  ASSERT_EQ(start({.patterns = {kSeek}}, true), "");
  EXPECT_THAT(filter(), Not(HasSubstr("common_pid")));
  EXPECT_TRUE(run_until([&] { return !numbers(kSeek, "offset", Tid{keeper.pid()}).empty(); }));
}

TEST_F(CollectingKernel, ManyFiltersOfASubsystemAreReplacedByOneWrite) {
  const SeekingChild keeper;
  const auto filter_of = [](const std::string& call) {
    return read_line(instances().at(0) + "/events/syscalls/" + call + "/filter") + "&";
  };
  const std::string term = "common_pid!=" + std::to_string(keeper.pid()) + "&";
  const Words many{"syscalls:sys_enter_l*"};
  ASSERT_EQ(start({.patterns = many}, false), "");
  collector.set_own_processes({Pid{keeper.pid()}});
  ASSERT_TRUE(run_until([&] { return filter_of("sys_enter_lseek").find(term) != std::string::npos; }));
  EXPECT_THAT(filter_of("sys_enter_readahead"), HasSubstr(term));

  // The subsystem's filter has landed on tracepoints that were disabled, and must not stay on them.
  ASSERT_EQ(start({.patterns = many + Words{"syscalls:sys_enter_readahead"}}, true), "");
  seek(7001);
  ::readahead(-1, 0, 7002);
  EXPECT_THAT(numbers(kSeek, "offset"), Contains(7001));
  EXPECT_THAT(numbers("syscalls:sys_enter_readahead", "count"), ElementsAre(7002));

  // Tracepoints that differ in their filters get them one by one.
  ASSERT_EQ(start({.patterns = many}, false), "");
  ASSERT_EQ(
      start({.patterns = many, .where = "name != \"syscalls:sys_enter_lseek\" || args.offset == 7004"}, true),
      "");
  for (const int offset : {7003, 7004}) seek(offset);
  ::listen(-1, 7005);
  EXPECT_THAT(numbers(kSeek, "offset"), testing::AllOf(Contains(7004), Not(Contains(7003))));
  EXPECT_THAT(numbers("syscalls:sys_enter_listen", "backlog"), ElementsAre(7005));
}

TEST(StepQueue, StepsKeepTheirOrderWhileTheLoopGoesOn) {
  EventLoop loop;
  int progress = 0;
  std::string order;
  std::atomic<bool> released = false;
  StepQueue steps(loop, [&] { ++progress; });
  const auto add_three = [&] {
    steps.add_quick([&] { order += 'a'; });
    steps.add_slow([&] { order += eventually([&] { return released.exchange(false); }) ? 'b' : '?'; });
    steps.add_quick([&] { order += 'c'; });
  };
  add_three();
  loop.post([&] { released = true; });
  EXPECT_TRUE(loop.run_until([&] { return steps.empty(); }, 120s));
  add_three();
  steps.complete([&] { released = true; });
  turns_in(loop, 10ms);
  EXPECT_EQ(order, "abcabc");
  EXPECT_EQ(progress, 1);
}

TEST(StepQueue, AStepThatWaitsMakesNoProgress) {
  EventLoop loop;
  std::atomic<int> stage = 0;
  StepQueue steps(loop, [] {});
  EXPECT_FALSE(steps.made_progress());
  steps.add_slow([&] { stage.wait(0); });
  EXPECT_TRUE(eventually([&] { return steps.made_progress(); }));
  EXPECT_TRUE(eventually([&] { return !steps.made_progress(); }));
  stage = 1;
  stage.notify_one();
  steps.complete([] {});
  EXPECT_TRUE(steps.made_progress());
}

TEST_F(CollectingKernel, AStartOrAStopThatIsUnderWayIsAnsweredBeforeTheNext) {
  for (int round = 1; round <= 2; ++round) {
    collector.start({.patterns = {"signal:*"}, .serial = 1});
    collector.stop();
    EXPECT_EQ(started.serial, 1U);
    collector.start({.patterns = {kSeek}, .serial = 2, .trace_self = true});
    EXPECT_TRUE(std::exchange(stopped, false));
    EXPECT_TRUE(loop.run_until([&] { return started.serial == 2; }, 60s));
    seek(7000 + round);
    EXPECT_THAT(numbers(kSeek, "offset"), Contains(7000 + round));
    EXPECT_EQ(instances().size(), 1U);
  }
  stop();
  EXPECT_THAT(instances(), IsEmpty());
}

TEST(RequestRules, OneSessionOfTheKernelCanAskForOwnCallsButNoOrdinaryUser) {
  const wire::Start plain{.patterns = {"a"}};
  const wire::Start asking{.patterns = {"b"}, .buffer_bytes = 1 << 30, .trace_self = true};
  EXPECT_TRUE(combine_requests(std::array{plain, asking}).trace_self);
  EXPECT_FALSE(combine_requests(std::array{plain, plain}).trace_self);
  Words warnings;
  EXPECT_EQ(permit_request(asking, {Permission::Level::kAllData, Uid{7}}, warnings), asking);
  EXPECT_EQ(permit_request(asking, {Permission::Level::kOwnPrograms, Uid{7}}, warnings),
            (wire::Start{.patterns = {"b"}, .kernel = false, .users = {Uid{7}}}));
}

}  // namespace
}  // namespace hvtrace::test
