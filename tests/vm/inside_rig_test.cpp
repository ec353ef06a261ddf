// Real KVM, vsock and libvirt's system daemon. This program runs inside a Rig; see rig_test.cpp.
#include "vm/fixture.hpp"
#include "vm/libvirt_daemon.hpp"
#include "vm/run_time.hpp"

namespace hvtrace::test {
namespace {

// The images are built outside, where that is quick.
GuestImage image() { return GuestImage(std::getenv("IMAGE")); }

class InsideRig : public VmTest {
 protected:
  void SetUp() override {
    ASSERT_TRUE(inside_rig()) << "this program opens vsock sockets, and must only run in a rig";
  }

  static void expect_exact(const Trace& trace, const std::string& method = "TSC offset") {
    const RunTimeCheck check = check_run_time(trace, "g");
    std::printf("%zu guest events, %zu outside; %s\n", check.events, check.outside,
                trace.status("g/kernel").clock_method.c_str());
    EXPECT_GT(check.events, 200U);
    std::string breaks;
    for (const Record& marker : trace.find("g/hvtrace:clock_break")) {
      breaks += "break at " + std::to_string(marker.time.count()) + ": " +
                std::to_string(marker.numbers.at("gap")) + "\n";
    }
    EXPECT_EQ(check.outside, 0U) << check.examples << breaks;
    EXPECT_THAT(trace.status("g/kernel").clock_method, testing::StartsWith(method));
    EXPECT_EQ(trace.status("host/kernel").ledger.lost, 0U);
  }
};

TEST_F(InsideRig, Kvm) {
  const TestGuest guest(image(), {.kernel_arguments = "agent=vsock",
                                  .extra = {"-device", "vhost-vsock-pci,guest-cid=7"},
                                  .accelerator = Accelerator::kKvm});
  const Words options{"--buffer", "32MiB", "-e", "g/default", "-e", "default", "-e", "!host/irq:*"};

  // Twice emulated, a guest that starts a few programs a second never halts, and its shell does that while
  // it polls for a command. So the shell is kept waiting in this one. Only the demo's client, which wakes
  // every 50 ms, and the agent are then left to run.
  std::jthread quiet([&] {
    guest.shell("until grep -qs 1 /sys/kernel/tracing/instances/*/tracing_on; do sleep 1; done; sleep 8",
                180s);
  });
  start(options + Words{"--vm", "g=vsock:7", "-d", "6s"});
  Trace trace = finish();
  quiet.join();
  expect_exact(trace);
  const auto is_halt = [](const Record& exit) {
    return exit.texts.contains("exit_reason") && exit.texts.at("exit_reason") == "hlt";
  };
  const std::vector<Record> exits = trace.find("host/kvm:kvm_exit");
  EXPECT_GT(std::ranges::count_if(exits, is_halt), 0);
  const auto work = std::ranges::find_if_not(exits, is_halt);
  ASSERT_NE(work, exits.end());
  ASSERT_EQ(trace.catalog.vcpus().size(), 1U);
  EXPECT_FALSE(trace.catalog.vcpus()[0].emulated);
  ASSERT_EQ(run_hvtrace({"export", path, "--no-compress", "-o", folder / "t.pftrace"}).status, 0);
  const std::string pftrace = *read_file(folder / "t.pftrace");
  const auto shows = [&](const std::string& state) { return pftrace.find(state) != std::string::npos; };
  for (const std::string& state : Words{"in guest", "hypervisor: " + work->texts.at("exit_reason"), "idle"})
    EXPECT_TRUE(shows(state)) << state;
  // Time after a halt is idle, and none of the hypervisor's work.
  EXPECT_FALSE(shows("hypervisor: hlt"));
  // The guest's own programs cannot reach its agent over vsock.
  EXPECT_EQ(guest.shell("traced-app vsock 4856").output, "closed\n");

  guest.shell("while true; do usleep 50000; done >/dev/null 2>&1 &");
  start(options + Words{"--vm", guest.address("g"), "--sync", "measured", "-d", "2s"});
  trace = finish();
  EXPECT_EQ(trace.status("g/kernel").clock_method, "measured");
  EXPECT_EQ(check_run_time(trace, "g").beyond_bounds, 0U);

  // With KVM's offsets hidden, as they are from a user other than root, the guest's ptp_kvm takes their
  // place.
  const Finished hidden = run_and_capture(
      {.command = without_tsc_offsets() +
                  Words{built("bin/hvtrace"), "record", "-o", path, "--vm", guest.address("g"), "-d", "2s"} +
                  options},
      120s);
  ASSERT_EQ(hidden.status, 0) << hidden.errors;
  expect_exact(Trace(path), "ptp_kvm");

  // A busy guest, a pause and a suspend, with no lifecycle events.
  guest.shell("while true; do :; done >/dev/null 2>&1 & echo $! >/tmp/busy");
  start(options + Words{"--vm", guest.address("g")});
  ASSERT_TRUE(wait_for("g/sched:sched_switch", 20));
  guest.qmp("stop");
  std::this_thread::sleep_for(2s);
  guest.qmp("cont");
  ASSERT_TRUE(wait_for("g/hvtrace:clock_break"));
  guest.suspend_for(1s);
  ASSERT_TRUE(eventually([&] { return guest.is_recording(); }));
  ASSERT_TRUE(wait_for("g/hvtrace:clock_break", 2));
  expect_exact(stop());

  // Twice emulated and busy, the agent can take many seconds to remove its tracefs instance.
  guest.shell("kill $(cat /tmp/busy)");
  ASSERT_TRUE(eventually([&] {
    return run_hvtrace({"list", "--vm", guest.address("g"), "g/sched:*"}).status == 0;
  }));

  // A VM that is not named has no KVM events in the default set.
  Background other({"qemu-system-x86_64", "-accel", "kvm", "-nodefaults", "-display", "none", "-m", "16"});
  start({"--vm", guest.address("g"), "-d", "1s", "--buffer", "32MiB"});
  trace = finish();
  EXPECT_THAT(trace.find("host/kvm:*"),
              testing::Each(testing::Field(&Record::tid, trace.catalog.vcpus().at(0).thread)));
}

TEST_F(InsideRig, SystemDaemonAsRootAndAsAMemberOfTheLibvirtGroup) {
  LibvirtDaemon daemon(LibvirtDaemon::Kind::kSystem, image());
  daemon.create({"web1"});
  const std::string before = daemon.xml_of("web1");
  run({"chmod", "777", folder.path()});
  run({"cp", built("bin/hvtrace"), folder.path()});
  const Words as_member{"setpriv", "--reuid=operator1", "--regid=operator1", "--init-groups"};
  for (const Words& user : {Words{}, as_member}) {
    ::unlink(path.c_str());
    const Finished recorded = run(user + Words{folder / "hvtrace", "record", "-c", daemon.uri(), "--vm",
                                               "web1", "-d", "1s", "-o", path});
    ASSERT_EQ(recorded.status, 0) << recorded.errors;
    const Trace trace(path);
    EXPECT_THAT(trace.find("web1/sched:sched_switch"), Not(IsEmpty())) << recorded.errors;
    EXPECT_EQ(trace.status("web1/kernel").ending, Ending::kStopped);
    EXPECT_THAT(trace.status("web1/kernel").clock_method,
                testing::StartsWith(user.empty() ? "TSC offset" : "ptp_kvm"));
    EXPECT_EQ(daemon.xml_of("web1"), before);
  }
  // The member went through the daemon, since the domain's folder of channels is closed to it.
  const Words list_channels{"ls", "/var/lib/libvirt/qemu/channel/target/domain-1-web1"};
  EXPECT_EQ(run(list_channels).status, 0);
  EXPECT_NE(run(as_member + list_channels).status, 0);

  // With a vsock device, it needs no channel.
  write_file(folder / "vsock.xml", "<vsock model='virtio'><cid auto='no' address='9'/></vsock>");
  ASSERT_EQ(daemon.virsh({"attach-device", "web1", folder / "vsock.xml"}).status, 0);
  daemon.shell("web1", "hvtrace-agent --listen vsock >/dev/null 2>&1 &");
  ASSERT_TRUE(eventually([&] {
    return run_hvtrace({"list", "--vm", "vsock:9", "cid9/sched:*"}).status == 0;
  }));
  start({"-c", daemon.uri(), "--vm", "web1"});
  EXPECT_THAT(daemon.xml_of("web1"), Not(HasSubstr("org.hvtrace.agent.0")));
  EXPECT_THAT(stop().find("web1/sched:sched_switch"), Not(IsEmpty()));
}

}  // namespace
}  // namespace hvtrace::test
