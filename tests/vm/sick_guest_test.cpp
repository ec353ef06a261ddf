// Real guests that are frozen, slow to enable events, short of memory, or behind a slow disk.
#include <csignal>
#include <filesystem>

#include "vm/fixture.hpp"

namespace hvtrace::test {
namespace {

class SickGuest : public VmTest {
 protected:
  void SetUp() override {
    VmTest::SetUp();
    NEEDS_KERNEL();
    NEEDS(::access("/usr/sbin/mkfs.ext4", X_OK) == 0, "e2fsprogs is not installed");
  }
  Finished record(const TestGuest& guest, const Words& options) const {
    return run_and_capture(
        {.command = Words{built("bin/hvtrace"), "record", "-o", path, "--vm", guest.address("g")} + options},
        300s);
  }
  Trace whole_trace() const {
    Trace trace(path);
    EXPECT_TRUE(trace.complete);
    EXPECT_EQ(trace.inconsistencies(), "");
    return trace;
  }
  // Its agent runs from /mnt, which is its disk. That has a program to probe too.
  std::unique_ptr<TestGuest> guest_with_disk() const {
    std::filesystem::create_directory(folder / "files");
    std::filesystem::copy(built("bin/hvtrace-agent"), folder / "files");
    std::filesystem::copy(built("tests/traced-app-static"), folder / "files/app");
    EXPECT_EQ(run({"/usr/sbin/mkfs.ext4", "-q", "-d", folder / "files", folder / "disk", "128M"}).status, 0);
    auto guest = std::make_unique<TestGuest>(
        test_image(folder, {"--module", "virtio_blk", "--module", "ext4", "--module", "crc32c_generic"}),
        QemuOptions{.kernel_arguments = "agent=none",
                    .extra = {"-drive", "id=vda,if=virtio,format=raw,file=" + folder / "disk"}});
    EXPECT_EQ(guest->shell("mkdir /mnt && mount -t ext4 -o ro /dev/vda /mnt").status, 0);
    guest->start_agent("/mnt/hvtrace-agent");
    return guest;
  }
  static void slow_the_disk(const TestGuest& guest) {
    guest.shell("echo 3 >/proc/sys/vm/drop_caches");
    ASSERT_THAT(
        guest.qmp("block_set_io_throttle",
                  R"({"device":"vda","bps":20000,"bps_rd":0,"bps_wr":0,"iops":0,"iops_rd":0,"iops_wr":0})"),
        HasSubstr(R"({"return": {}, "id": "mine"})"));
  }
  static Nanos length_of(const std::vector<Record>& records) {
    return records.back().time - records.front().time;
  }
};

TEST_F(SickGuest, OneThatIsFrozenLeavesTheHostsTraceAndJoinsOnceItRuns) {
  TestGuest guest(test_image(folder));
  guest.qemu.process().signal(SIGSTOP);
  const Finished never = record(guest, {"-d", "2s"});
  EXPECT_EQ(never.status, 1);
  EXPECT_THAT(never.errors, HasSubstr("g never joined"));
  const std::vector<Record> switches = whole_trace().find("host/sched:sched_switch");
  ASSERT_THAT(switches, Not(IsEmpty()));
  EXPECT_LT(length_of(switches), 3s);

  start({"--vm", guest.address("g"), "--opencl", "--", "sh", "-c",
         "until [ -e " + folder / "go" + " ]; do sleep 0.05; done; " + guest.server(50, 1, 1ms)});
  guest.qemu.process().signal(SIGCONT);
  ASSERT_TRUE(wait_for("g/sched:sched_switch"));
  write_file(folder / "go", "");
  EXPECT_EQ(recorder->process().wait(120s), 1);
  EXPECT_THAT(recorder->output(), ContainsRegex("g joined .* after the start"));
  const RequestOrder order = check_requests(whole_trace());
  EXPECT_EQ(order.complete, 50U);
  EXPECT_EQ(order.within_bounds, 50U);
}

TEST_F(SickGuest, ManyEventsAndAProbeGiveOneWindowOfTheLengthAskedFor) {
  const TestGuest guest(test_image(folder));
  guest.shell("while :; do cat /proc/uptime; usleep 100000; done >/dev/null 2>&1 &");
  const Finished finished =
      record(guest, {"-d", "6s", "-e", "host/default", "-e", "g/*", "--probe", "g/open=kprobe:do_sys_openat2",
                     "--stack", "g/sched:sched_switch"});
  ASSERT_EQ(finished.status, 0) << finished.errors;
  const Trace trace = whole_trace();
  const Nanos start = trace.catalog.trace().start;
  EXPECT_LE(trace.records.back().time - start, 8s);
  for (const char* pattern : {"host/sched:sched_switch", "g/sched:sched_switch", "g/*:open"}) {
    const std::vector<Record> records = trace.find(pattern);
    ASSERT_THAT(records, Not(IsEmpty())) << pattern;
    EXPECT_GT(length_of(records), 4s) << pattern;
  }
  EXPECT_LT(trace.status("g/kernel").max_error, 1s) << finished.errors;
  EXPECT_EQ(trace.status("g/kernel").ending, Ending::kStopped);
}

TEST_F(SickGuest, BehindASlowDiskTheAgentNeedsNoPageAndAProbeHoldsNothingUp) {
  const std::unique_ptr<TestGuest> guest = guest_with_disk();
  const auto major_faults = [&] {
    return guest->shell("cut -d' ' -f12 /proc/$(cat /tmp/agent)/stat").output;
  };
  slow_the_disk(*guest);
  const std::string before = major_faults();
  const Finished plain = record(*guest, {"-d", "1s"});
  EXPECT_EQ(plain.status, 0) << plain.errors;
  EXPECT_THAT(whole_trace().find("g/sched:sched_switch"), Not(IsEmpty()));
  EXPECT_EQ(major_faults(), before);

  // The agent's reads of the probed file now wait behind half a minute of others.
  guest->shell(
      "for i in 1 2 3 4 5 6; do dd if=/dev/vda of=/dev/null bs=128k skip=$((i * 100)) iflag=direct & done "
      ">/dev/null 2>&1");
  const Finished probed = record(*guest, {"-d", "2s", "--probe", "g/main=uprobe:/mnt/app:main"});
  EXPECT_EQ(probed.status, 1);
  EXPECT_THAT(probed.errors, ContainsRegex("did not confirm the start.*g never joined"));
  EXPECT_THAT(whole_trace().find("host/sched:sched_switch"), Not(IsEmpty()));
}

TEST_F(SickGuest, TheAgentOutlivesEveryProgramOfAGuestWithNoMemoryLeft) {
  const TestGuest guest(test_image(folder));
  start({"--vm", guest.address("g"), "-e", "g/oom:mark_victim"});
  // The programs are protected, as a database often is, but less than the shell that must answer.
  guest.shell(
      "echo -999 >/proc/$PPID/oom_score_adj; for i in $(seq 30); do "
      "(echo -500 >/proc/self/oom_score_adj; exec dd if=/dev/zero bs=16M count=1 2>/dev/null) | sleep 600 & "
      "done",
      120s);
  ASSERT_TRUE(wait_for("g/oom:mark_victim", 5));
  const Trace trace = stop();
  EXPECT_EQ(markers_of(trace, "g"), Words{"attach"});
}

}  // namespace
}  // namespace hvtrace::test
