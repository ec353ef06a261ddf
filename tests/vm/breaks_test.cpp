// All that can happen to a guest, on plain QEMU.
#include "vm/fixture.hpp"

namespace hvtrace::test {
namespace {

class Breaks : public VmTest {
 protected:
  void start_requests(const TestGuest& guest, bool with_monitor) {
    start(
        {"--opencl", "--vm", guest.address("g", with_monitor), "--", "sh", "-c", guest.server(200, 1, 10ms)});
    ASSERT_TRUE(wait_for("demo:request", 20));
  }
  // Only in a round that holds a break may a bound be wide.
  static void expect_requests(const Trace& trace, size_t count) {
    const RequestOrder order = check_requests(trace);
    EXPECT_EQ(order.complete, count);
    EXPECT_EQ(order.within_bounds, count);
    EXPECT_LT(order.median_guest_bound, 100ms);
    for (const SourceInfo& source : trace.catalog.sources())
      EXPECT_EQ(trace.catalog.status(source.id).ledger.lost, 0U);
  }
  static Nanos longest_gap(const Trace& trace) {
    Nanos longest{};
    for (const Record& marker : trace.find("g/hvtrace:clock_break"))
      longest = std::max(longest, Nanos{marker.numbers.at("gap")});
    return longest;
  }
};

TEST_F(Breaks, APauseWithNoLifecycleEvents) {
  const TestGuest guest(test_image(folder));
  start_requests(guest, false);
  guest.qmp("stop");
  std::this_thread::sleep_for(2500ms);
  // The others have gone on without it.
  ASSERT_TRUE(wait_for("g/hvtrace:stalled"));
  guest.qmp("cont");
  const Trace trace = finish();
  expect_requests(trace, 200);
  EXPECT_GT(longest_gap(trace), 2s);
  EXPECT_EQ(guest.shell(kListInstances).output, "");
}

TEST_F(Breaks, APauseThatTheHypervisorReportsHoldsNobodyUp) {
  const TestGuest guest(test_image(folder));
  start({"--max-delay", "1h", "--opencl", "--vm", guest.address("g", true), "--", "sh", "-c",
         guest.server(200, 1, 10ms)});
  ASSERT_TRUE(wait_for("demo:request", 20));
  guest.qmp("stop");
  ASSERT_TRUE(wait_for("g/hvtrace:stalled"));
  std::this_thread::sleep_for(2s);
  guest.qmp("cont");
  const Trace trace = finish();
  expect_requests(trace, 200);
  EXPECT_EQ(trace.find("g/hvtrace:stalled").at(0).texts.at("cause"), "paused");
  EXPECT_GT(longest_gap(trace), 1900ms);
}

TEST_F(Breaks, SuspendToRam) {
  const GuestImage image = test_image(folder, {"--kernel", "linux-image-amd64"});
  const TestGuest guest(image);
  // A port loses what is in flight when it sleeps, so the requests come before and after.
  for (const bool with_monitor : {false, true}) {
    const std::string flag = folder / (with_monitor ? "second" : "first");
    start({"--opencl", "--vm", guest.address("g", with_monitor), "--", "sh", "-c",
           guest.server(100, 1, 1ms) + "; until [ -e " + flag + " ]; do sleep 0.02; done; " +
               guest.server(100, 101, 1ms)});
    ASSERT_TRUE(wait_for("demo:reply", 100));
    guest.suspend_for(1500ms);
    ASSERT_TRUE(eventually([&] { return guest.is_recording(); }));
    // Until the host has timed the guest again, bounds rightly span the sleep.
    ASSERT_TRUE(wait_for("g/hvtrace:clock_break"));
    write_file(flag, "");
    const Trace trace = finish();
    expect_requests(trace, 200);
    EXPECT_THAT(markers_of(trace, "g"),
                testing::AllOf(testing::Contains("clock_break"), Not(testing::Contains("detach"))));
  }
}

// Here the guest is the host: it runs hvtrace itself, on both clocks at once.
TEST_F(Breaks, TheHostSleeps) {
  const TestGuest host(
      test_image(folder, {"--kernel", "linux-image-amd64", "--file", built("bin/hvtrace") + "=/bin/hvtrace"}),
      {.memory_mib = 512, .kernel_arguments = "agent=none"});
  host.shell(
      "for c in continuous absolute; do hvtrace record --clock $c -e app -o $c.hvt -- traced-app steady "
      "1000000 "
      ">/dev/null 2>&1 & done; until [ -s continuous.hvt -a -s absolute.hvt ]; do usleep 50000; done; sleep "
      "1");
  host.suspend_for(3s);
  ASSERT_TRUE(eventually([&] { return host.shell("true", 2s).status == 0; }));
  host.shell("sleep 1; killall hvtrace; while pidof hvtrace; do usleep 50000; done");
  std::map<std::string, double> longest_gap;
  for (const std::string clock : {"continuous", "absolute"}) {
    EXPECT_THAT(host.shell("hvtrace dump -e hvtrace " + clock + ".hvt").output,
                ContainsRegex(R"(hvtrace:clock_break cause="host slept" gap=[0-9]{10})"));
    longest_gap[clock] = std::stod(
        host.shell("hvtrace dump -e app " + clock +
                   ".hvt | awk 'NR > 1 && $1 - last > most {most = $1 - last} {last = $1} END {print most}'")
            .output);
  }
  EXPECT_GT(longest_gap["continuous"] - longest_gap["absolute"], 1.5);
}

TEST_F(Breaks, ARebootAKilledAgentAndAKilledVm) {
  TestGuest guest(test_image(folder));
  const auto wait = [&](const std::string& flag) {
    return "; until [ -e " + folder / flag + " ]; do sleep 0.02; done; ";
  };
  start({"--opencl", "--vm", guest.address("g"), "--", "sh", "-c",
         guest.server(100, 1, 1ms) + wait("rebooted") + guest.server(100, 101, 1ms) + wait("over")});
  ASSERT_TRUE(wait_for("demo:request", 200));
  guest.shell_without_answer("reboot -f");
  ASSERT_TRUE(wait_for("g/hvtrace:attach", 2));
  ASSERT_TRUE(eventually([&] { return guest.is_recording(); }));
  write_file(folder / "rebooted", "");
  ASSERT_TRUE(wait_for("demo:request", 400));

  guest.shell("kill -9 $(pidof hvtrace-agent); sleep 0.2; hvtrace-agent >/dev/null 2>&1 &");
  ASSERT_TRUE(wait_for("g/hvtrace:attach", 3));
  // The killed agent's instance has been cleaned up.
  EXPECT_TRUE(eventually([&] { return guest.is_recording(); }));
  EXPECT_THAT(guest.shell("ls /sys/kernel/tracing/instances | wc -l").output, "1\n");

  guest.qemu.process().signal(SIGKILL);
  ASSERT_TRUE(wait_for("g/hvtrace:detach", 3));
  write_file(folder / "over", "");
  const Trace trace = finish();
  expect_requests(trace, 200);
  Words markers = markers_of(trace, "g");
  std::erase_if(markers, [](auto& name) { return !name.ends_with("tach"); });
  EXPECT_EQ(markers, (Words{"attach", "detach", "attach", "detach", "attach", "detach"}));
}

TEST_F(Breaks, TwoGuestsWhosePidsCollide) {
  const GuestImage image = test_image(folder);
  const TestGuest first(image, {.cpus = 2});
  const TestGuest second(image, {.cpus = 2});
  for (const TestGuest* guest : {&first, &second}) {
    guest->shell(
        "kill $(pidof demo-client); sleep 0.2; echo 999 >/proc/sys/kernel/ns_last_pid; /services/demo-client "
        ">/dev/null 2>&1 &");
  }
  start({"--opencl", "-o", folder / "t.pftrace", "--vm", first.address("a"), "--vm",
         second.address("b", true), "--", "sh", "-c",
         first.server(100, 1, 1ms) + " & " + second.server(100, 101, 1ms) + "; wait"});
  const Trace trace = finish();
  expect_requests(trace, 200);
  EXPECT_EQ(trace.find("a/demo:request").at(0).pid, trace.find("b/demo:request").at(0).pid);
  EXPECT_EQ(trace.find("b/demo:request").at(0).numbers.at("id"), 101);
  EXPECT_EQ(trace.catalog.vcpus().size(), 4U);
  NEEDS_KERNEL();
  NEEDS_SHARED("tools/perfetto-query");
  EXPECT_EQ(ask_perfetto(folder / "t.pftrace"), "");
  EXPECT_EQ(
      ask_perfetto(
          folder / "t.pftrace",
          "select count(distinct ucpu), (select count(distinct track_id) from slice where category = "
          "'hvtrace.vcpu' "
          "and name = 'in guest'), (select count(distinct utid) from slice s join thread_track t on t.id = "
          "s.track_id where s.name = 'request') from sched where ucpu >= 4096"),
      "4\t4\t2\n");
}

TEST_F(Breaks, BootIsRecordedUntilAHostClaimsIt) {
  const Nanos before_boot = continuous_now();
  const TestGuest guest(test_image(folder),
                        {.kernel_arguments = "hvtrace.boot=sched:sched_process_exec,app:* hvtrace.buffer=16k "
                                             "trace_event=initcall:initcall_start"});
  ASSERT_EQ(guest.shell("traced-app count 10; traced-app count 5000").status, 0);
  // Looking does not use it up.
  EXPECT_THAT(run_hvtrace({"list", "--vm", guest.address("g"), "g/sched:sched_switch"}).output,
              "g/kernel\n  sched:sched_switch\n");
  const Nanos before_attach = continuous_now();
  start({"--vm", guest.address("g"), "-e", "g/sched:sched_switch", "-d", "500ms"});
  const Trace trace = finish();

  const auto initcalls = trace.find("g/initcall:initcall_start");
  const auto execs = trace.find("g/sched:sched_process_exec");
  ASSERT_GT(initcalls.size(), 100U);
  ASSERT_THAT(execs, Not(IsEmpty()));
  EXPECT_LT(initcalls.back().time, execs.front().time);
  for (const Record& record :
       {initcalls.front(), initcalls.back(), execs.front(), trace.find("g/app:tick").back()}) {
    EXPECT_EQ(record.route, Route::kDeferred);
    EXPECT_GT(record.time + record.error, before_boot);
    EXPECT_LT(record.time - record.error, before_attach);
    EXPECT_LT(record.time, trace.find("g/hvtrace:attach").at(0).time);
    EXPECT_LT(record.error, continuous_now() - before_boot);
  }
  const Record overflow = trace.find("g/hvtrace:lost").at(0);
  EXPECT_EQ(trace.find("g/app:tick").size() + static_cast<size_t>(overflow.numbers.at("count")), 5010U);
  EXPECT_LT(overflow.time, trace.find("g/hvtrace:attach").at(0).time);
  EXPECT_EQ(trace.find("g/sched:sched_switch").at(0).route, Route::kOrdered);
  EXPECT_EQ(guest.shell("cat /sys/kernel/tracing/set_event").output, "");
}

TEST_F(Breaks, ADriversTracepointBecomesADeviceWithItsOwnClock) {
  const TestGuest guest(test_image(folder));
  start({"--vm", guest.address("g"), "-e", "g/app:*", "--device",
         "dsp=g/syscalls:sys_enter_readahead,ts=offset,rate=19.2MHz,bits=24"});
  ASSERT_EQ(guest.shell("traced-app driver 100").status, 0);
  const Trace trace = stop();
  const auto truths = trace.find("g/app:interrupt");
  const auto events = trace.find("g/syscalls:sys_enter_readahead");
  ASSERT_EQ(events.size(), 100U);
  ASSERT_EQ(truths.size(), 100U);
  EXPECT_EQ(trace.status("g/dsp").clock_method, "one-sided");
  std::vector<Nanos> offsets;
  for (size_t i = 0; i < events.size(); ++i) {
    EXPECT_EQ(events[i].numbers.at("count"), static_cast<int64_t>(i));
    offsets.push_back(std::chrono::abs(events[i].time - truths[i].time));
    EXPECT_LE(offsets.back(), events[i].error + truths[i].error);
  }
  // Most are reported 10 ms after the fact, and the counter has wrapped meanwhile.
  std::sort(offsets.begin(), offsets.end());
  EXPECT_LT(offsets[50], 5ms);
  EXPECT_THAT(run_hvtrace({"record", "-o", path, "--vm", guest.address("g"), "--device",
                           "d=g/sched:sched_switch,ts=when,rate=1MHz"})
                  .errors,
              HasSubstr("has no integer field 'when'; give ts= one of: prev_pid"));
}

}  // namespace
}  // namespace hvtrace::test
