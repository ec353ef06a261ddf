// A collector whose request changes while it records, on this machine's tracefs.
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <atomic>
#include <filesystem>
#include <set>
#include <thread>

#include "base/machine_clock.hpp"
#include "base/unix_socket.hpp"
#include "kernel/collecting.hpp"
#include "query/expression.hpp"

extern "C" [[gnu::noinline]] long probed_function(long number, const char* text) {
  asm volatile("" : : "r"(text) : "memory");
  return number + 1;
}

namespace hvtrace::test {
namespace {

std::string uprobe(const std::string& kind, const std::string& rest) {
  return kind + ":" + std::filesystem::read_symlink("/proc/self/exe").string() + ":" + rest;
}

TEST_F(CollectingKernel, WhatStaysEnabledHasNoGapAndNoDuplicate) {
  const std::string everywhere = "args.whence == 0";
  const wire::DeviceSpec device{"clock", "syscalls:sys_enter_readahead", "offset"};
  const std::vector<wire::Start> requests{
      {.patterns = {kSeek, "|", "signal:*"}, .buffer_bytes = 16 << 20},
      {.patterns = {kSeek, "syscalls:sys_enter_fsync"}, .processes = {this_process()}},
      {.patterns = {kSeek}, .stacks = {kSeek}},
      {.patterns = {kSeek}, .devices = {device}, .where = everywhere},
      {.patterns = {kSeek}, .processes = {this_process()}, .probes = {uprobe("uprobe", "probed_function")}},
      {.patterns = {kSeek}}};
  // Most of these changes also switch between passing pages on and decoding them.
  collector.pass_pages(true);
  // In the whole instance, then in the narrow one.
  for (const auto& processes : {std::vector<wire::MachineProcess>{}, {this_process()}}) {
    ASSERT_EQ(start({.patterns = {kSeek}, .processes = processes}), "");
    std::vector<int64_t> made;
    Tid writer{};
    {
      const std::jthread thread([&](const std::stop_token& stop) {
        for (writer = this_tid(); made.empty() || !stop.stop_requested(); std::this_thread::sleep_for(50us))
          seek(made.emplace_back(static_cast<int64_t>(made.size())));
      });
      for (const wire::Start& request : requests) {
        ASSERT_EQ(start(request), "");
        EXPECT_EQ(started.warnings.size(), request.buffer_bytes > (4 << 20) ? 1U : 0U);
        EXPECT_EQ(live.size(), 1 + request.devices.size());
      }
    }
    stop();
    EXPECT_EQ(numbers(kSeek, "offset", writer), made);
    EXPECT_EQ(lost, 0U);
    EXPECT_THAT(live, IsEmpty());
    EXPECT_THAT(instances(), IsEmpty());
    EXPECT_FALSE(has_probes());
  }
}

TEST_F(CollectingKernel, ARequestThatFailsOrIsTheSameChangesNothing) {
  const std::string other = "syscalls:sys_enter_fsync";
  const std::string good_probe = uprobe("uprobe", "probed_function");
  const std::vector<std::pair<wire::Start, std::string>> refused{
      {{.patterns = {"sched:sched_swtich"}}, "did you mean"},
      {{.patterns = {other}, .stacks = {"sched:sched_swtich"}}, "did you mean"},
      {{.patterns = {other}, .cpus = {8000}}, "there is no CPU 8000"},
      {{.patterns = {other}, .devices = {{"d", other, "nothing"}}, .probes = {good_probe}},
       "no integer field"},
      {{.patterns = {other}, .probes = {good_probe, uprobe("uprobe", "absent")}},
       "defines no function 'absent'"},
      {{.patterns = {other}, .probes = {good_probe, good_probe + " n=$arg1"}}, "two different probes"},
      {{.patterns = {other}, .probes = {good_probe + " n=%nothing"}}, "Invalid register name"},
      {{.patterns = {other}, .probes = {"uprobe:/etc/passwd:main"}}, "not a whole 64-bit program"},
      {{.patterns = Words(10'000, other)}, "longer than 64 KiB"}};
  for (const bool recording : {false, true}) {
    ASSERT_EQ(start({.patterns = {recording ? kSeek : "!*"}}), "");
    for (const auto& [request, cause] : refused) EXPECT_THAT(start(request), HasSubstr(cause));
    EXPECT_EQ(live.size(), recording ? 1U : 0U);
    EXPECT_EQ(instances().size(), live.size());
    EXPECT_FALSE(has_probes());
  }
  const size_t before = reports;
  collector.start({.patterns = {kSeek}, .serial = 99, .trace_self = true});
  EXPECT_EQ(reports, before + 1);
  EXPECT_EQ(started.serial, 99U);
  seek(7001);
  ::fsync(-1);
  EXPECT_THAT(numbers(kSeek, "offset"), testing::Contains(7001));
  EXPECT_THAT(trace.find(other), IsEmpty());
}

TEST_F(CollectingKernel, TheKernelCanBeDroppedAndTakenUpAgain) {
  int64_t step = 7000;
  for (const wire::Start& without :
       {wire::Start{.patterns = {kSeek}, .kernel = false}, wire::Start{.patterns = {"|programs", "*"}}}) {
    ASSERT_EQ(start({.patterns = {kSeek}}), "");
    seek(++step);
    ASSERT_EQ(start(without), "");
    seek(++step);
    EXPECT_THAT(instances(), IsEmpty());
    EXPECT_THAT(live, IsEmpty());
  }
  std::vector<int64_t> offsets = numbers(kSeek, "offset");
  std::erase(offsets, 0);
  EXPECT_THAT(offsets, ElementsAre(7001, 7003));
}

TEST_F(CollectingKernel, AChosenProcessHasItsNewThreadsButNotItsChildren) {
  for (const bool from_the_start : {true, false}) {
    Child other(
        {.command = {"sh", "-c", "kill -STOP $$; exec dd if=/etc/passwd skip=1 count=0 status=none"}});
    eventually([&] {
      return read_line("/proc/" + std::to_string(raw(other.pid())) + "/stat").find(") T") !=
             std::string::npos;
    });
    if (!from_the_start) start({.patterns = {kSeek}});
    ASSERT_EQ(start({.patterns = {kSeek, "sched:sched_process_exit"}, .processes = {this_process()}}), "");
    ASSERT_EQ(instances().size(), from_the_start ? 2U : 1U);
    if (from_the_start) {
      EXPECT_THAT(*read_file(instances()[1] + "/set_event_pid"), HasSubstr(std::to_string(::getpid())));
    }
    for (int i = 0; i < 50; ++i) {
      Tid thread{};
      std::jthread([&] {
        thread = this_tid();
        seek(1);
      }).join();
      const pid_t child = ::fork();
      if (child == 0) {
        seek(2);
        ::_exit(0);
      }
      ::waitpid(child, nullptr, 0);
      if (i % 10 != 9) continue;
      EXPECT_TRUE(run_until([&] { return numbers(kSeek, "offset", thread).size() == 1; }));
      EXPECT_TRUE(
          run_until([&] { return numbers("sched:sched_process_exit", "pid", Tid{child}).size() == 1; }));
    }
    // Those that were left out come back.
    ASSERT_EQ(start({.patterns = {kSeek}}), "");
    other.signal(SIGCONT);
    EXPECT_TRUE(run_until([&] { return !numbers(kSeek, "offset", Tid{raw(other.pid())}).empty(); }));
    stop();
    const auto count = [&](int64_t offset) {
      return std::ranges::count_if(trace.find(kSeek), [&](auto& one) {
        return one.numbers.at("offset") == offset && one.numbers.at("whence") == SEEK_SET &&
               static_cast<int32_t>(one.numbers.at("fd")) == kSeekFd;
      });
    };
    EXPECT_EQ(count(1), 50);
    EXPECT_EQ(count(2), 0);
    trace.records.clear();
  }
}

TEST_F(CollectingKernel, OnlyChosenCpusAreRecordedAndHaveBuffers) {
  cpu_set_t allowed;
  ::sched_getaffinity(0, sizeof allowed, &allowed);
  SKIP_UNLESS(CPU_ISSET(0, &allowed) && CPU_ISSET(1, &allowed), "this needs CPUs 0 and 1");
  const auto kib_of = [&](uint32_t cpu) {
    return std::stoi(
        read_line(instances().back() + "/per_cpu/cpu" + std::to_string(cpu) + "/buffer_size_kb"));
  };
  for (const auto& chosen : std::vector<std::vector<uint32_t>>{{1}, {0, 1}, {0}}) {
    ASSERT_EQ(start({.patterns = {kSeek}, .buffer_bytes = 1 << 20, .cpus = chosen}), "");
    EXPECT_NEAR(kib_of(chosen[0]), 1024, 8);
    EXPECT_LT(kib_of(1 - chosen[0]), 16);
    Tid thread{};
    std::jthread([&] {
      thread = this_tid();
      for (const uint32_t cpu : {0U, 1U}) {
        cpu_set_t one{};
        CPU_SET(cpu, &one);
        ::sched_setaffinity(0, sizeof one, &one);
        seek(cpu);
      }
    }).join();
    EXPECT_THAT(numbers(kSeek, "offset", thread), testing::ElementsAreArray(chosen));
  }
}

TEST_F(CollectingKernel, AConditionInTheKernelNeverChangesTheResult) {
  // With whether the kernel can decide it alone.
  const std::vector<std::pair<std::string, bool>> conditions{
      {"args.offset == 3 || args.sig > 23", true},
      {"!(2 < args.offset) && category == \"syscalls\"", true},
      {"args.offset >= 1 && args.offset != 4 && !(args.offset > 7)", true},
      {"args.ret < -1 && args.id == \"lseek\"", true},
      {"name ~ \"raw*\" && args.id != \"lseek\"", true},
      {"!(args.id == \"no such call\") && name !~ \"s*\"", true},
      {"args.comm == \"first\" && args.code <= -6", true},
      {"args.comm != \"first\"", true},
      {"dur > 0 || tid == 1", true},
      {"!args.absent && !(args.absent == 1) && args.offset == 2", true},
      {"args.sig == 4294967319 || args.offset > -1", false},
      {"args.sig != 4294967319", false},
      {"args.comm != \"sixteen letters, and more\"", false},
      {"args.comm < \"g\" || args.offset % 2 == 1", false},
      {"!(args.offset == 2 && kind == \"span\")", false},
      {"args.offset < 2.5 || comm == \"x\"", false}};
  std::vector<query::Expression> expressions;
  expressions.reserve(conditions.size());
  for (const auto& [text, exact] : conditions) expressions.emplace_back(text);
  std::atomic<Tid> worker{};
  std::vector<int> matched;
  int recorded = 0;
  on_event = [&](const Event& event) {
    const bool is_call = trace.catalog.schema(event.schema).category == "raw_syscalls";
    const auto call =
        is_call ? query::argument_of(event, trace.catalog.schema(event.schema), 0).to_string() : "lseek";
    if (event.tid != worker || (call != "lseek" && call != "fsync")) return;
    ++recorded;
    for (size_t i = 0; i < matched.size(); ++i)
      matched[i] += expressions[i].matches({trace.catalog, event}) ? 1 : 0;
  };
  const auto record = [&](const std::string& where) {
    EXPECT_EQ(start({.patterns = {kSeek, "raw_syscalls:sys_exit", "signal:signal_generate"},
                     .processes = {this_process()},
                     .where = where}),
              "");
    matched.assign(conditions.size(), 0);
    recorded = 0;
    std::jthread([&] {
      worker = this_tid();
      for (int i = 0; i < 10; ++i) seek(i);
      ::fsync(-1);
      for (const char* name : {"first", "sixteen letters"}) {
        ::pthread_setname_np(::pthread_self(), name);
        for (const int signal : {SIGURG, SIGWINCH}) std::raise(signal);
      }
    }).join();
    collector.drain_kernel();
  };
  record("");
  ASSERT_EQ(recorded, 10 + 11 + 4);
  const std::vector<int> expected = matched;
  for (size_t i = 0; i < conditions.size(); ++i) {
    record(conditions[i].first);
    EXPECT_EQ(matched[i], expected[i]) << conditions[i].first;
    EXPECT_TRUE(!conditions[i].second || recorded == expected[i])
        << conditions[i].first << " kept " << recorded;
  }
}

TEST_F(CollectingKernel, UprobesGiveArgumentsAndResults) {
  const std::string first = uprobe("uprobe", "probed_function n=$arg1:s64 text=+0($arg2):string");
  ASSERT_EQ(start({.kernel = false,
                   .probes = {first, uprobe("done=uretprobe", "probed_function result=$retval:s64")}}),
            "");
  probed_function(-5, "words");
  EXPECT_THAT(numbers("probe:probed_function", "n"), ElementsAre(-5));
  EXPECT_THAT(numbers("probe:done", "result"), ElementsAre(-4));
  EXPECT_EQ(trace.find("probe:probed_function").at(0).texts.at("text"), "words");

  // Removing one costs the other nothing.
  std::vector<int64_t> made;
  std::atomic<Tid> writer{};
  {
    const std::jthread thread([&](const std::stop_token& stop) {
      for (writer = this_tid(); made.empty() || !stop.stop_requested(); std::this_thread::sleep_for(50us))
        probed_function(made.emplace_back(std::ssize(made)), "");
    });
    ASSERT_EQ(start({.kernel = false, .probes = {first}}), "");
  }
  EXPECT_EQ(numbers("probe:probed_function", "n", writer), made);

  // The same name, for another probe.
  ASSERT_EQ(start({.kernel = false, .probes = {uprobe("done=uprobe", "probed_function result=$arg1:u8")}}),
            "");
  probed_function(9, "");
  EXPECT_THAT(numbers("probe:done", "result"), ElementsAre(-4, 9));
  EXPECT_THAT(numbers("probe:probed_function", "n"), ElementsAre(-5));
  ASSERT_EQ(start({.patterns = {kSeek}}), "");
  EXPECT_FALSE(has_probes());
}

TEST_F(CollectingKernel, AStackIsItsOwnEventsEvenWhenBuffersOverflow) {
  const Words calls{kSeek, "syscalls:sys_exit_lseek"};
  ASSERT_EQ(
      start({.patterns = calls, .buffer_bytes = 16 << 10, .processes = {this_process()}, .stacks = calls}),
      "");
  {
    const std::jthread thread([](const std::stop_token& stop) {
      while (!stop.stop_requested()) seek(1);
    });
    EXPECT_TRUE(run_until([&] { return lost > 0 && trace.records.size() > 5000; }));
  }
  stop();
  std::map<std::string, std::set<std::string>> stacks;
  size_t with_stack = 0;
  for (const Record& record : trace.records) {
    const std::string& stack = record.texts.at("stack");
    if (stack.empty()) continue;
    stacks[record.name].insert(stack);
    ++with_stack;
  }
  EXPECT_GT(with_stack, trace.records.size() * 9 / 10);
  for (const std::string& call : calls) EXPECT_THAT(stacks[call], ElementsAre(HasSubstr("syscall")));
  EXPECT_NE(stacks[calls[0]], stacks[calls[1]]);
}

TEST_F(Collecting, ProgramsAreEnabledByProcessAndUserAndIdleCostsNothing) {
  const Words command{built("tests/traced-app"), "steady", "1000000"};
  Background first(command, {"HVTRACE_SOCKET=" + collector.socket_path()});
  Background second(command, {"HVTRACE_SOCKET=" + collector.socket_path()});
  const Pid one = first.process().pid();
  const Pid two = second.process().pid();
  const auto follows = [&](wire::Start request, const std::set<Pid>& expected) {
    request.kernel = false;
    EXPECT_EQ(start(request), "");
    return run_until([&] {
      std::set<Pid> heard;
      for (const Record& record : trace.records) heard.insert(record.pid);
      if (live.size() == expected.size() && heard == expected) return true;
      if (!std::ranges::includes(expected, heard)) trace.records.clear();
      return false;
    });
  };
  EXPECT_TRUE(follows({.patterns = {"app:*"}}, {one, two}));
  EXPECT_TRUE(follows({.patterns = {"app:*"}, .processes = {{.pid = two}}}, {two}));
  EXPECT_TRUE(follows({.patterns = {"app:*"}, .users = {Uid{::geteuid() + 1}}}, {}));
  EXPECT_TRUE(
      follows({.patterns = {"!app:tick", "*", "|", "app:*"}, .users = {Uid{::geteuid()}}}, {one, two}));
  EXPECT_TRUE(follows({.patterns = {"!*"}}, {}));

  loop.run_until([] { return false; }, 50ms);
  int turns = 0;
  loop.run_until([&] { return ++turns < 0; }, 300ms);
  EXPECT_LE(turns, 4);
  EXPECT_TRUE(follows({.patterns = {"app:*"}, .processes = {{.pid = one}}}, {one}));
}

// As a base class, it lowers the limit before the collector is made and reads it.
class FewDescriptors {
 protected:
  // A quarter is kept, and a program takes two of the rest: there is room for 300.
  static constexpr int kLimit = 800;

  FewDescriptors() {
    ::getrlimit(RLIMIT_NOFILE, &before_);
    set_limit(kLimit);
  }
  ~FewDescriptors() { set_limit(before_.rlim_cur); }
  bool set_limit(rlim_t soft) const {
    const rlimit limit{soft, before_.rlim_max};
    return ::setrlimit(RLIMIT_NOFILE, &limit) == 0;
  }

 private:
  rlimit before_{};
};

class CollectingWithFewDescriptors : protected FewDescriptors, public Collecting {};

TEST_F(CollectingWithFewDescriptors, OneUserCannotTakeAllConnections) {
  SKIP_UNLESS(::geteuid() == 0, "acting as other users needs root");
  SKIP_UNLESS(set_limit(1200), "this needs 1,200 open files");
  ::chmod(folder.path().c_str(), 0755);
  ::chmod(collector.socket_path().c_str(), 0666);
  start({.patterns = {"*"}, .kernel = false});
  std::vector<Fd> kept;
  const auto admitted = [&](uid_t user) {
    for (size_t count = 0;; ++count) {
      EXPECT_EQ(::seteuid(user), 0);
      Fd socket = connect_unix(collector.socket_path(), SOCK_SEQPACKET);
      EXPECT_EQ(::seteuid(0), 0);
      pollfd answer{socket.get(), POLLIN, 0};
      loop.run_until([&] { return ::poll(&answer, 1, 0) > 0; }, 60s);
      if (receive_packet(socket).status != Packet::Status::kReceived) return count;
      // The programs' ends must not use up the collector's numbers.
      kept.emplace_back(::fcntl(socket.get(), F_DUPFD_CLOEXEC, kLimit));
    }
  };
  EXPECT_EQ(admitted(60'001), 150U);
  EXPECT_EQ(admitted(60'002), 120U);
  EXPECT_EQ(admitted(0), 30U);
}

}  // namespace
}  // namespace hvtrace::test
