// --pid, --cpus, --probe, --stack and --where as a user gives them, on this machine and in a guest.
#include <sys/stat.h>

#include "vm/fixture.hpp"

namespace hvtrace::test {
namespace {

using FilterOptions = VmTest;

Words app(const std::string& scene, int count) {
  return {built("tests/traced-app"), scene, std::to_string(count)};
}

TEST_F(FilterOptions, BadOnesAreRefused) {
  const std::vector<std::array<std::string, 3>> cases{
      {"--pid", "0", "not a process id"},
      {"--pid", "web1/", "not a process id"},
      {"--cpus", "3-1", "not a list of CPUs"},
      {"--cpus", "0-4294967295", "not a list of CPUs"},
      {"--probe", "vfs_read", "no known kind"},
      {"--probe", "kprobe:vfs_*", "no glob"},
      {"--probe", "kprobe:vfs_read\n-:others", "control character"},
      {"--probe", "kretprobe:vfs_read+4", "has an offset"},
      {"--probe", "uprobe:bash:readline", "full path"},
      {"--probe", "kprobe:vfs_read $arg1", "NAME=VALUE"}};
  for (const auto& [option, value, cause] : cases) {
    const Finished finished = run_hvtrace({"record", "-o", path, "-d", "1ms", option, value});
    EXPECT_EQ(finished.status, 2) << value;
    EXPECT_THAT(finished.errors, HasSubstr(cause));
  }
}

TEST_F(FilterOptions, AKilledRecordersProbesAreRemovedByTheNext) {
  NEEDS_KERNEL();
  start({"--probe", "uprobe:" + built("tests/traced-app") + ":main"});
  const std::string group = "hvtrace_" + std::to_string(raw(recorder->process().pid())) + "_";
  const auto probes = [] { return read_file("/sys/kernel/tracing/uprobe_events").value_or(""); };
  EXPECT_THAT(probes(), HasSubstr(group));
  EXPECT_THAT(run_hvtrace({"list", "main"}).output, Not(HasSubstr(group)));
  recorder->process().signal(SIGKILL);
  recorder->process().wait();
  start({"-d", "1ms"});
  finish();
  EXPECT_THAT(probes(), Not(HasSubstr(group)));
}

TEST_F(FilterOptions, WhereReachesTheKernelUnlessATriggerNeedsTheRest) {
  NEEDS_KERNEL();
  const Words options{"-e", "syscalls:sys_enter_readahead", "--where", "args.count == 2"};
  start(options + Words{"--"} + app("driver", 5));
  const Trace pushed = finish();
  start(options + Words{"--stop-on", "args.count == 4", "--"} + app("driver", 100'000));
  const Trace triggered = finish();
  for (const Trace* trace : {&pushed, &triggered})
    EXPECT_THAT(trace->find("sys_enter_readahead"), Not(IsEmpty()));
  EXPECT_EQ(pushed.status("host/kernel").ledger.filtered, 0U);
  EXPECT_GE(triggered.status("host/kernel").ledger.filtered, 4U);
}

TEST_F(FilterOptions, InAPidNamespaceTheKernelIsRefusedAndProgramsAreRecorded) {
  NEEDS_KERNEL();
  const Words inside{"unshare", "--pid", "--fork", "--mount-proc", built("bin/hvtrace"),
                     "record",  "-o",    path};
  const Finished usual = run(inside + Words{"--"} + app("count", 5));
  EXPECT_EQ(usual.status, 0);
  EXPECT_THAT(usual.errors, HasSubstr("recording without kernel events: hvtrace is in a pid namespace"));
  const Trace trace(path);
  EXPECT_EQ(trace.find("app:tick").size(), 5U);
  EXPECT_EQ(trace.find("sched:*").size(), 0U);

  const Finished demanded = run(inside + Words{"-e", "sched:*", "-d", "1ms"});
  EXPECT_EQ(demanded.status, 1);
  EXPECT_THAT(demanded.errors, HasSubstr("cannot record 'sched:*': hvtrace is in a pid namespace"));
}

TEST_F(FilterOptions, InAPidNamespaceOtherRecordersInstancesAreLeftAlone) {
  NEEDS_KERNEL();
  // As a recorder's is between making it and opening a file in it.
  const std::string instance = "/sys/kernel/tracing/instances/hvtrace-" + std::to_string(::getpid()) + "-0";
  ASSERT_EQ(::mkdir(instance.c_str(), 0700), 0);
  const Finished inside = run({"unshare", "--pid", "--fork", "--mount-proc", built("bin/hvtrace"), "record",
                               "-o", path, "-d", "1ms"});
  EXPECT_EQ(inside.status, 0) << inside.errors;
  EXPECT_EQ(::rmdir(instance.c_str()), 0);
}

TEST_F(FilterOptions, AnAgentsSystemCallsAreLeftOutUnlessAskedFor) {
  const TestGuest guest(test_image(folder));
  const Tid agent{std::stoi(guest.shell("pidof hvtrace-agent").output)};
  for (const bool asked : {false, true}) {
    start(Words{"--vm", guest.address("g"), "-e", "g/raw_syscalls:*"} +
          (asked ? Words{"--trace-self"} : Words{}));
    guest.shell("ls /");
    ASSERT_TRUE(wait_for("g/raw_syscalls:sys_exit", 100));
    const std::vector<Record> calls = stop().find("g/raw_syscalls:*");
    EXPECT_EQ(std::ranges::count(calls, agent, &Record::tid) > 0, asked);
  }
}

TEST_F(FilterOptions, AGuestHasItsOwnProbesStacksAndProcesses) {
  const TestGuest guest(test_image(folder));
  const auto reader = [&](const std::string& name) {
    guest.shell("(while sleep 0.05; do read -r line </proc/uptime; done) >/dev/null 2>&1 & echo $! >/" +
                name);
    return std::stoi(guest.shell("cat /" + name).output);
  };
  const Pid chosen{reader("chosen")};
  const Pid other{reader("other")};
  const Words vm{"--vm", guest.address("g")};
  start(vm + Words{"-e", "g/sched:sched_switch", "--pid", "g/" + std::to_string(raw(chosen)), "--probe",
                   "g/kprobe:uptime_proc_show", "--probe", "g/got=kretprobe:vfs_read bytes=$retval:s64",
                   "--stack", "g/probe:uptime_proc_show", "--stack", "sched_switch"});
  ASSERT_TRUE(wait_for("g/probe:uptime_proc_show", 5));
  const Trace trace = stop();
  for (const Record& record : trace.find("probe:*")) EXPECT_EQ(record.pid, chosen);
  EXPECT_THAT(trace.find("probe:uptime_proc_show").at(2).texts.at("stack"),
              ContainsRegex("^uptime_proc_show < seq_read_iter < .*do_syscall_64"));
  EXPECT_EQ(trace.find("probe:got").at(2).numbers.count("bytes"), 1U);
  const std::vector<Record> switches = trace.find("sched_switch");
  const auto by_other = std::ranges::find(switches, other, &Record::pid);
  ASSERT_NE(by_other, switches.end());
  EXPECT_THAT(by_other->texts.at("stack"), testing::StartsWith("__schedule < "));
  EXPECT_EQ(guest.shell("cat /sys/kernel/tracing/kprobe_events; ls /sys/kernel/tracing/instances").output,
            "");

  const Finished refused =
      run_hvtrace(Words{"record", "-o", path, "--probe", "g/kprobe:no_such_function"} + vm);
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.errors, HasSubstr("g: cannot add probe:no_such_function: the kernel has no function"));
}

}  // namespace
}  // namespace hvtrace::test
