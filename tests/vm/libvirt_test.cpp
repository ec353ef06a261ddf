// A session daemon, with emulated domains.
#include "support/service.hpp"
#include "vm/fixture.hpp"
#include "vm/libvirt_daemon.hpp"

namespace hvtrace::test {
namespace {

class Libvirt : public VmTest {
 protected:
  void SetUp() override {
    NEEDS_PROGRAM("libvirtd");
    NEEDS_PROGRAM("virsh");
    NEEDS_PROGRAM("qemu-ga");
    daemon.emplace(LibvirtDaemon::Kind::kSession,
                   test_image(folder, {"--file", "/usr/sbin/qemu-ga=/bin/qemu-ga"}));
    connect = {"--connect", daemon->uri()};
  }
  Finished record(const Words& options) const {
    return run_hvtrace(Words{"record", "-o", path, "-d", "300ms"} + connect + options);
  }
  std::string xml_of(const std::string& domain) const { return daemon->xml_of(domain); }
  bool tainted(const std::string& domain) const {
    return daemon->virsh({"dominfo", domain}).output.find("tainted") != std::string::npos;
  }

  std::optional<LibvirtDaemon> daemon;
  Words connect;
};

TEST_F(Libvirt, PlugsAChannelInAndLeavesNoTrace) {
  daemon->create({"web1"});
  const std::string before = xml_of("web1");
  const std::string uuid = daemon->virsh({"domuuid", "web1"}).output.substr(0, 36);
  for (const std::string& which : {std::string("web1"), uuid, std::string("w*")}) {
    const Finished recorded = record({"--vm", which});
    ASSERT_EQ(recorded.status, 0) << recorded.errors;
    EXPECT_THAT(Trace(path).find("web1/sched:sched_switch"), Not(IsEmpty())) << recorded.errors;
    EXPECT_EQ(xml_of("web1"), before);
    EXPECT_EQ(daemon->shell("web1", kListInstances).output, "");
  }

  start(connect + Words{"--vm", "web1"});
  recorder->process().signal(SIGKILL);
  recorder->process().wait();
  EXPECT_NE(xml_of("web1"), before);
  EXPECT_EQ(record({"--vm", "web1"}).status, 0);
  EXPECT_EQ(xml_of("web1"), before);
  EXPECT_EQ(daemon->shell("web1", kListInstances).output, "");

  const Finished doctor = run_hvtrace(Words{"doctor", "--vm", "web1"} + connect);
  EXPECT_EQ(doctor.status, 0) << doctor.output;
  EXPECT_THAT(doctor.output, ContainsRegex("ok +web1: agent.*ok +web1: vCPUs +1, emulated"));
  EXPECT_THAT(doctor.output, ContainsRegex("ok +OpenCL"));
  EXPECT_EQ(xml_of("web1"), before);
  EXPECT_FALSE(tainted("web1"));

  EXPECT_THAT(record({"--vm", "wbe1"}).errors, HasSubstr("did you mean 'web1'"));
  for (const char* remote : {"qemu+ssh://other.invalid/system", "qemu://other.invalid/system"}) {
    EXPECT_THAT(run_hvtrace({"record", "-o", path, "--vm", "web1", "--connect", remote}).errors,
                HasSubstr("is remote"));
  }
}

TEST_F(Libvirt, AServiceFindsALaterDomainAcrossRestartsAndChangesWhatItRecords) {
  Service service(connect + Words{"--vm", "web*"});
  const auto succeed = [&](const Words& arguments) {
    const Finished finished = service.hvtrace(arguments);
    EXPECT_EQ(finished.status, 0) << finished.errors;
  };
  const auto holds = [&](const std::string& session, const std::string& pattern) {
    succeed({"snapshot", session, "-o", path});
    return !Trace(path).find(pattern).empty();
  };
  const auto enabled = [&] {
    return daemon->shell("web1", "cat /sys/kernel/tracing/instances/*/set_event").output;
  };
  succeed({"start", "flight", "-e", "web*/sched:sched_switch"});
  daemon->restart();
  daemon->create({"web1"});
  ASSERT_TRUE(eventually([&] { return holds("flight", "web1/sched:sched_switch"); }));
  EXPECT_THAT(enabled(), Not(HasSubstr("sched_process_exec")));

  succeed({"start", "execs", "--vm", "web1", "-e", "web1/sched:sched_process_exec"});
  EXPECT_THAT(enabled(), HasSubstr("sched_process_exec"));
  EXPECT_TRUE(holds("execs", "web1/sched:sched_process_exec"));
  EXPECT_FALSE(holds("execs", "sched:sched_switch"));
  EXPECT_FALSE(holds("flight", "sched:sched_process_exec"));
  EXPECT_EQ(Trace(path).inconsistencies(), "");
  succeed({"update", "execs", "-e", "web1/sched:sched_process_exit"});
  EXPECT_THAT(enabled(), Not(HasSubstr("sched_process_exec")));
  succeed({"stop", "--remove", "execs"});
  succeed({"stop", "--remove", "flight"});
  EXPECT_EQ(daemon->shell("web1", kListInstances).output, "");
  EXPECT_THAT(service.hvtrace({"list", "web1/irq:*"}).output, HasSubstr("irq:softirq_entry"));

  EXPECT_EQ(service.end(), 0);
  EXPECT_THAT(xml_of("web1"), Not(HasSubstr("org.hvtrace.agent")));
  service.start();
  succeed({"record", "-o", path, "-d", "300ms"});
  EXPECT_THAT(Trace(path).find("web1/sched:sched_switch"), Not(IsEmpty()));
}

TEST_F(Libvirt, FollowsADomainFromItsStartThroughSaveAndRestoreToItsEnd) {
  const std::string server =
      built("lib/hvtrace/demo-server") + " " + daemon->path(std::string("web2.") + kDemoPort);
  const auto after = [&](const std::string& flag) {
    return "until [ -e " + folder / flag + " ]; do sleep 0.02; done; ";
  };
  start(connect +
        Words{"--vm", "web*", "--max-delay", "1h", "--opencl", "--", "sh", "-c",
              after("up") + server + " 50; " + after("restored") + server + " 50 51; " + after("over")});
  const auto is_recording = [&] { return daemon->shell("web2", kListInstances).output.ends_with(":1\n"); };
  daemon->create({"web2"});
  ASSERT_TRUE(eventually(is_recording));
  write_file(folder / "up", "");
  ASSERT_TRUE(wait_for("demo:request", 100));

  ASSERT_EQ(daemon->virsh({"save", "web2", daemon->path("saved")}).status, 0);
  ASSERT_TRUE(wait_for("web2/hvtrace:stalled"));
  ASSERT_EQ(daemon->virsh({"restore", daemon->path("saved")}).status, 0);
  ASSERT_TRUE(wait_for("web2/hvtrace:clock_break"));
  write_file(folder / "restored", "");
  ASSERT_TRUE(wait_for("demo:request", 200));

  daemon->virsh({"reset", "web2"});
  ASSERT_TRUE(wait_for("web2/hvtrace:attach", 2));
  daemon->virsh({"destroy", "web2"});
  ASSERT_TRUE(wait_for("web2/hvtrace:detach", 2));
  write_file(folder / "over", "");
  const Trace trace = finish();
  EXPECT_EQ(check_requests(trace).within_bounds, 100U);
  EXPECT_EQ(trace.find("web2/hvtrace:detach").at(0).texts.at("cause"), "it was reset");
  // One process before the save, and one after.
  EXPECT_EQ(trace.catalog.vcpus().size(), 2U);
}

TEST_F(Libvirt, ADomainWithNoControllerStillGetsItsVcpuTrackAndARemedy) {
  // Without ACPI's hot-plugging, even a libvirt that can add a controller is refused by QEMU.
  daemon->create({.name = "bare", .shell = false, .hot_plugging = false});
  const Finished recorded = record({"--vm", "bare", "-o", folder / "t.pftrace", "-e", "default"});
  EXPECT_EQ(recorded.status, 0);
  EXPECT_THAT(recorded.errors, ContainsRegex("no virtio-serial controller.*attach-device"));
  const Finished doctor = run_hvtrace(Words{"doctor", "--vm", "bare"} + connect);
  EXPECT_EQ(doctor.status, 1);
  EXPECT_THAT(doctor.output, HasSubstr(R"(to mend: run `echo '<channel type="unix">)"));
  NEEDS_KERNEL();
  NEEDS_SHARED("tools/perfetto-query");
  EXPECT_EQ(
      ask_perfetto(
          folder / "t.pftrace",
          "select distinct t.name from slice s join track t on t.id = s.track_id where s.name = 'in guest'"),
      "guest bare: vCPU 0\n");
}

TEST_F(Libvirt, InstallsTheAgentOnlyWhenAskedAndOnlyWherePolicyAllows) {
  daemon->create({"db1", "agent=none",
                  "<channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>"});
  const auto start_qemu_agent = [&](const std::string& options) {
    daemon->shell("db1",
                  "killall -9 qemu-ga; sleep 0.5; port=$(grep -l org.qemu /sys/class/virtio-ports/*/name); "
                  "qemu-ga -d -t /tmp "
                  "-f /tmp/pid -p /dev/$(basename ${port%/name}) " +
                      options);
    // This goes through the agent, and does not taint.
    EXPECT_TRUE(eventually([&] { return daemon->virsh({"domtime", "db1"}).status == 0; }));
  };
  start_qemu_agent("-b guest-file-open");
  Finished recorded = record({"--vm", "db1"});
  EXPECT_EQ(recorded.status, 0);
  EXPECT_THAT(recorded.errors, HasSubstr("no agent answered; run `hvtrace-agent --install`"));
  EXPECT_FALSE(tainted("db1"));

  recorded = record({"--vm", "db1", "--install-agent"});
  EXPECT_EQ(recorded.status, 1);
  EXPECT_THAT(recorded.errors, ContainsRegex("policy disables guest-file-open.*by hand"));

  start_qemu_agent("");
  const std::string before = xml_of("db1");
  recorded = record({"--vm", "db1", "--install-agent"});
  ASSERT_EQ(recorded.status, 0) << recorded.errors;
  EXPECT_THAT(recorded.errors, HasSubstr("tainted"));
  EXPECT_TRUE(tainted("db1"));
  EXPECT_THAT(Trace(path).find("db1/sched:sched_switch"), Not(IsEmpty()));
  EXPECT_EQ(
      daemon
          ->shell(
              "db1",
              "grep -s ^hvtrace /proc/*/comm; find /run /tmp /var /root -type f -name 'hvtrace*' 2>/dev/null")
          .output,
      "");
  EXPECT_EQ(xml_of("db1"), before);
}

}  // namespace
}  // namespace hvtrace::test
