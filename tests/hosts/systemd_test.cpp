// Both units, under the systemd and udev of a Debian guest.
#include "base/installation.hpp"
#include "base/text.hpp"
#include "vm/fixture.hpp"
#include "vm/libvirt_daemon.hpp"

namespace hvtrace::test {
namespace {

class Systemd : public VmTest {
 protected:
  void SetUp() override {
    NEEDS_PROGRAM("qemu-system-x86_64");
    NEEDS_PROGRAM("mmdebstrap");
    NEEDS_PROGRAM("mkfs.ext4");
    SKIP_UNLESS(::geteuid() == 0, "installing the guest's system needs root");
  }

  // Of this machine's release, so that it can run this machine's programs.
  static void make_disk(const std::string& disk) {
    const std::string script =
        R"(. /etc/os-release; root=$1/systemd-$VERSION_CODENAME; "$0" $VERSION_CODENAME "$root" systemd-sysv udev &&)"
        R"( /usr/sbin/mkfs.ext4 -q -O ^has_journal -d "$root" "$2" 400M && chmod a+rw "$2")";
    const Finished made = run_and_capture(
        {.command = {"sh", "-c", script, in_checkout(".ci/debian-root"), cache_folder(), disk}});
    ASSERT_EQ(made.status, 0) << made.errors;
  }

  // Each file is FROM=TO.
  GuestImage image_with(const Words& files) const {
    Words arguments{"--file", in_checkout("tests/hosts/guest/boot-systemd") + "=/init"};
    for (const char* module : {"virtio_blk", "ext4", "crc32c_generic", "overlay"})
      arguments = arguments + Words{"--module", module};
    for (std::string file : files)
      arguments = arguments + Words{"--file", file.insert(file.rfind('=') + 1, "/extra")};
    return test_image(folder, arguments);
  }

  // Gives the output of a line that must succeed.
  std::string in_guest(const std::string& line) const {
    const Finished finished = run_in_guest(shell_socket, line, 180s);
    EXPECT_EQ(finished.status, 0) << line << "\n"
                                  << finished.output
                                  << run_in_guest(shell_socket, "journalctl -n 30 -u 'hvtrace*'").output;
    return trimmed(finished.output);
  }
  bool comes_true(const std::string& line) const {
    return eventually([&] { return run_in_guest(shell_socket, line).status == 0; }, 180s);
  }
  std::string property(const std::string& unit, const std::string& name) const {
    return in_guest("systemctl show --value -p " + name + " " + unit);
  }
  // As systemd reports it, because the programs may raise their own.
  void expect_property(const std::string& unit, const std::string& name, const std::string& value) const {
    EXPECT_EQ(property(unit, name), value) << unit << ": " << name;
  }

  std::string shell_socket;
};

TEST_F(Systemd, TheInstalledAgentStartsWhenItsPortIsPluggedInAndAfterItIsKilled) {
  NEEDS_PROGRAM("libvirtd");
  LibvirtDaemon daemon(LibvirtDaemon::Kind::kSession,
                       image_with({built("bin/hvtrace-agent") + "=/root/agent"}));
  ASSERT_NO_FATAL_FAILURE(make_disk(daemon.path("disk")));
  daemon.create({.name = "web1",
                 .devices = "<disk type='file'><source file='" + daemon.path("disk") +
                            "'/><target dev='vda' bus='virtio'/><readonly/></disk>",
                 .memory_mib = 512});
  shell_socket = daemon.shell_socket("web1");
  ASSERT_EQ(in_guest("cat /proc/1/comm"), "systemd");
  in_guest("/root/agent --install && systemctl daemon-reload && udevadm control --reload");
  expect_property("hvtrace-agent", "ActiveState", "inactive");

  start({"--connect", daemon.uri(), "--vm", "web1", "-e", "web1/sched:sched_switch"});
  ASSERT_TRUE(wait_for("web1/sched:sched_switch")) << recorder->output();
  expect_property("hvtrace-agent", "OOMScoreAdjust", "-1000");
  expect_property("hvtrace-agent", "LimitMEMLOCKSoft", "infinity");
  expect_property("hvtrace-agent", "LimitNOFILESoft", "524288");

  // systemd's default gives up after five starts in ten seconds.
  expect_property("hvtrace-agent", "StartLimitIntervalUSec", "0");
  in_guest("systemctl kill -s KILL hvtrace-agent");
  ASSERT_TRUE(wait_for("web1/hvtrace:attach", 2)) << recorder->output();
  stop();
  EXPECT_THAT(daemon.xml_of("web1"), Not(HasSubstr("org.hvtrace.agent")));

  // The agent outlives its port, and finds the next.
  start({"--connect", daemon.uri(), "--vm", "web1", "-e", "web1/sched:sched_switch"});
  ASSERT_TRUE(wait_for("web1/sched:sched_switch")) << recorder->output();
  in_guest("systemctl stop hvtrace-agent");
  expect_property("hvtrace-agent", "Result", "success");
  EXPECT_EQ(in_guest("ls /sys/kernel/tracing/instances"), "");
  stop();
}

TEST_F(Systemd, ThePackagedUnitsStartAtBootAndTheServiceKeepsItsPromises) {
  const std::string units = in_checkout("packaging/systemd/");
  const GuestImage image = image_with(
      {built("bin/hvtrace") + "=/usr/bin/hvtrace", built("bin/hvtrace-agent") + "=/usr/bin/hvtrace-agent",
       units + "hvtrace.service=/usr/lib/systemd/system/hvtrace.service",
       units + "hvtrace-agent.service=/usr/lib/systemd/system/hvtrace-agent.service",
       units + "99-hvtrace-agent.rules=/usr/lib/udev/rules.d/99-hvtrace-agent.rules"});
  ASSERT_NO_FATAL_FAILURE(make_disk(folder / "disk"));
  const TestGuest guest(
      image, {.memory_mib = 768,
              .extra = {"-drive", "file=" + folder / "disk" + ",format=raw,if=virtio,readonly=on"}});
  shell_socket = guest.qemu.socket_of("shell");
  ASSERT_EQ(in_guest("cat /proc/1/comm"), "systemd");

  ASSERT_TRUE(comes_true("systemctl is-active hvtrace-agent"));
  start({"--vm", guest.address("g"), "-e", "g/sched:sched_switch"});
  ASSERT_TRUE(wait_for("g/sched:sched_switch")) << recorder->output();
  stop();
  in_guest("systemctl stop hvtrace-agent");

  // Stand-ins for libvirt's two units, which conflict as the real ones do.
  in_guest(R"(cd /etc/systemd/system && printf '[Service]\nExecStart=sleep infinity\n' >libvirtd.service && )"
           "{ echo [Unit]; echo Conflicts=libvirtd.service; cat libvirtd.service; } >virtqemud.service && "
           "systemctl daemon-reload && systemctl start virtqemud");
  in_guest("groupadd --system hvtrace && systemctl enable --now hvtrace");
  ASSERT_TRUE(comes_true("hvtrace status"));
  expect_property("virtqemud", "ActiveState", "active");
  expect_property("hvtrace", "LimitNOFILESoft", "524288");

  const auto start_session = [&](const std::string& name) {
    in_guest("cd /tmp && hvtrace start " + name + " -e sched:sched_switch -o " + name + ".hvt");
  };
  const auto fetch = [&](const std::string& file) {
    write_file(folder / file, run_in_guest(shell_socket, "cat /tmp/" + file).output);
    return Trace(folder / file);
  };
  const auto expect_whole = [&](const std::string& file) {
    SCOPED_TRACE(file);
    const Trace trace = fetch(file);
    EXPECT_TRUE(trace.complete);
    EXPECT_EQ(trace.inconsistencies(), "");
    EXPECT_THAT(trace.find("sched:sched_switch"), Not(IsEmpty()));
  };

  start_session("restarted");
  in_guest("systemctl restart hvtrace");
  ASSERT_TRUE(comes_true("hvtrace status"));
  start_session("killed");
  in_guest("systemctl kill -s KILL hvtrace");
  ASSERT_TRUE(comes_true("[ $(systemctl show --value -p NRestarts hvtrace) = 1 ] && hvtrace status"));
  start_session("stopped");
  in_guest("cd /tmp && hvtrace start ring -e sched:sched_switch && systemctl stop hvtrace");
  expect_property("hvtrace", "Result", "success");
  // Keepers finish their files once the service has gone.
  ASSERT_TRUE(comes_true("! grep -qs '^hvtrace' /proc/[0-9]*/comm"));
  for (const char* file : {"restarted.hvt", "stopped.hvt", "ring-0001.hvt"}) expect_whole(file);
  EXPECT_EQ(fetch("killed.hvt").inconsistencies(), "");
  EXPECT_EQ(in_guest("ls /sys/kernel/tracing/instances"), "");

  in_guest("echo HVTRACE_OPTIONS=--no-such-option >/etc/default/hvtrace && systemctl start hvtrace");
  EXPECT_TRUE(comes_true("systemctl is-failed hvtrace"));
}

}  // namespace
}  // namespace hvtrace::test
