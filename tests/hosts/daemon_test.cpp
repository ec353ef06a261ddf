// What libvirt does on a real host: it migrates domains, keeps them busy, and makes their sockets.
#include "base/text.hpp"
#include "vm/fixture.hpp"
#include "vm/libvirt_daemon.hpp"

namespace hvtrace::test {
namespace {

class LibvirtHost : public VmTest {
 protected:
  void SetUp() override {
    NEEDS_PROGRAM("libvirtd");
    NEEDS_PROGRAM("virsh");
    image.emplace(test_image(folder));
    daemon.emplace(LibvirtDaemon::Kind::kSession, *image);
  }
  Words recording_of(const std::string& domain) const {
    return {"--connect", daemon->uri(), "--vm", domain, "-e", "vm:*", "-e", "web1/sched:sched_switch"};
  }
  int64_t qemu_of(const std::string& domain) const {
    return parse_integer<int64_t>(read_line(daemon->path("libvirt/qemu/run/" + domain + ".pid"))).value();
  }
  // Brings web1 over from a second daemon, at 1 MiB a second until finish_migration().
  void begin_migration() {
    source.emplace(LibvirtDaemon::Kind::kSession, *image);
    source->create({.name = "web1", .devices = "<controller type='virtio-serial'/>", .shell = false});
    daemon->expect("web1");
    migration.emplace(Words{"virsh", "-c", source->uri(), "migrate", "--live", "--bandwidth", "1", "web1",
                            daemon->uri(), "unix://" + daemon->path("migration")});
    ASSERT_TRUE(eventually([&] { return state_of_web1() == "paused (migrating)"; })) << migration->output();
  }
  void finish_migration() {
    ASSERT_EQ(source->virsh({"migrate-setspeed", "web1", "1000"}).status, 0);
    ASSERT_EQ(migration->process().wait(120s), 0) << migration->output();
  }
  std::string state_of_web1() const {
    return trimmed(daemon->virsh({"domstate", "--reason", "web1"}).output);
  }

  std::optional<GuestImage> image;
  std::optional<LibvirtDaemon> daemon;
  std::optional<LibvirtDaemon> source;
  std::optional<Background> migration;
};

TEST_F(LibvirtHost, ADomainThatMigratesInJoinsWhenItResumes) {
  start(recording_of("web*"));
  ASSERT_NO_FATAL_FAILURE(begin_migration());
  ASSERT_TRUE(eventually([&] { return recorder->output().find("web1 has started") != std::string::npos; }));

  // Another recording, which comes and goes meanwhile. It would outlast the migration if it waited for
  // libvirt.
  const Finished brief =
      run_hvtrace(Words{"record", "-o", folder / "brief.hvt", "-d", "100ms"} + recording_of("web1"));
  EXPECT_EQ(brief.status, 0);
  EXPECT_THAT(brief.errors, HasSubstr("web1 is paused"));
  const Finished doctor = run_hvtrace({"doctor", "--connect", daemon->uri(), "--vm", "web1"});
  EXPECT_THAT(doctor.output, HasSubstr("libvirt is still starting, migrating or saving it"));
  ASSERT_EQ(state_of_web1(), "paused (migrating)");

  ASSERT_NO_FATAL_FAILURE(finish_migration());
  ASSERT_TRUE(wait_for("web1/sched:sched_switch")) << recorder->output();
  ASSERT_TRUE(wait_for("vm:hypervisor"));
  const Trace trace = stop();
  // The QEMU that it came from had the same UUID.
  for (const Record& fact : trace.find("vm:hypervisor")) EXPECT_EQ(fact.numbers.at("pid"), qemu_of("web1"));
  EXPECT_EQ(trace.catalog.vcpus().size(), 1U);
  EXPECT_THAT(daemon->xml_of("web1"), Not(HasSubstr("org.hvtrace.agent")));
}

TEST_F(LibvirtHost, ADomainThatMigratesAwayGetsItsChannelIfThatIsCalledOff) {
  ASSERT_NO_FATAL_FAILURE(begin_migration());
  start({"--connect", source->uri(), "--vm", "web1", "-e", "web1/sched:sched_switch"});
  EXPECT_THAT(run_hvtrace({"doctor", "--connect", source->uri(), "--vm", "web1"}).output,
              HasSubstr("while it migrates away"));
  ASSERT_EQ(source->virsh({"domjobabort", "web1"}).status, 0);
  EXPECT_TRUE(wait_for("web1/sched:sched_switch")) << recorder->output();
  stop();
}

TEST_F(LibvirtHost, ATimeOutIsNotTakenForARefusal) {
  daemon->create({"web1"});
  // A question to a stopped QEMU holds the domain's lock. Whoever else wants it gives up after 30 s.
  const auto qemu = static_cast<pid_t>(qemu_of("web1"));
  ::kill(qemu, SIGSTOP);
  const Background holder(
      {"virsh", "-c", daemon->uri(), "qemu-monitor-command", "web1", "--hmp", "info status"});
  EXPECT_TRUE(eventually([&] {
    return daemon->virsh({"domcontrol", "web1"}).output.starts_with("occupied");
  }));
  recorder.emplace(Words{built("bin/hvtrace"), "record", "-o", path} + recording_of("web1"));
  const auto time_outs = [&] {
    return daemon->log().find("cannot acquire state change lock") != std::string::npos;
  };
  EXPECT_TRUE(eventually(time_outs, 120s)) << daemon->log();
  // An older libvirt tells the devices at once, so the time-out that matters there is of adding the channel.
  if (LibvirtDaemon::version() < 11'003'000) {
    EXPECT_TRUE(
        eventually([&] { return daemon->log().find("Cannot start job (modify") != std::string::npos; }, 120s))
        << daemon->log();
  }
  ::kill(qemu, SIGCONT);
  ASSERT_TRUE(eventually([&] { return !read_file(path).value_or("").empty(); })) << recorder->output();
  EXPECT_TRUE(wait_for("web1/sched:sched_switch")) << recorder->output();
  recorder->interrupt();
}

TEST_F(LibvirtHost, AControllerIsPluggedInOnceWhereLibvirtCan) {
  SKIP_UNLESS(LibvirtDaemon::version() >= 11'003'000,
              "this libvirt may be unable to add one; see .ci/debian-13");
  daemon->create({.name = "web1", .shell = false});
  for (const bool first : {true, false}) {
    start(recording_of("web1"));
    ASSERT_TRUE(wait_for("web1/sched:sched_switch")) << recorder->output();
    stop();
    EXPECT_EQ(recorder->output().find("given a virtio-serial controller") != std::string::npos, first);
    EXPECT_THAT(recorder->output(), Not(HasSubstr("cannot remove the channel")));
    EXPECT_THAT(daemon->xml_of("web1"), Not(HasSubstr("org.hvtrace.agent")));
  }
}

TEST_F(LibvirtHost, ASocketThatLibvirtMadeLeadsToItsQemu) {
  const std::string socket = daemon->path("agent");
  daemon->create({.name = "web1",
                  .devices = "<channel type='unix'><source mode='bind' path='" + socket +
                             "'/><target type='virtio' name='org.hvtrace.agent.0'/></channel>"});
  // After the restart, the daemon that made the socket is gone.
  for (const bool restart : {false, true}) {
    if (restart) daemon->restart();
    start({"--vm", "unix:" + socket, "-e", "vm:*"});
    ASSERT_TRUE(wait_for("vm:hypervisor")) << recorder->output();
    const Trace trace = stop();
    EXPECT_EQ(trace.find("vm:hypervisor").at(0).numbers.at("pid"), qemu_of("web1"));
    EXPECT_EQ(trace.catalog.vcpus().size(), 1U);
  }
}

TEST(LibvirtRemedy, DoesNotStartLibvirtdOnAHostWithModularDaemons) {
  const TempFolder folder;
  const Finished recorded = run_hvtrace({"record", "-o", folder / "t.hvt", "--vm", "web1", "--connect",
                                         "qemu+unix:///system?socket=" + folder / "virtqemud-sock"});
  EXPECT_EQ(recorded.status, 1);
  EXPECT_THAT(recorded.errors, HasSubstr("systemctl start virtqemud.socket"));
}

}  // namespace
}  // namespace hvtrace::test
