// The facts of VMs, and threads' lineage, as `hvtrace record` has them.
#include <poll.h>

#include "base/unix_socket.hpp"
#include "kernel/test_cgroup.hpp"
#include "sources/facts/disks.hpp"
#include "support/service.hpp"
#include "vm/fixture.hpp"
#include "vm/libvirt_daemon.hpp"

namespace hvtrace::test {
namespace {

const Words kAsNobody{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--pdeathsig=KILL"};

// A QEMU that has nothing to boot. Its disk is limited to 7 requests a second.
class EmptyQemu {
 public:
  explicit EmptyQemu(const Words& more = {}, const Words& launcher = {}) {
    write_file(disk(), std::string(size_t{1} << 20, '\0'));
    run({"chmod", "-R", "a+rwX", folder_.path()});
    Words command = Words{"env", "-C", folder_.path()} + launcher +
                    Words{"qemu-system-x86_64", "-nodefaults", "-display", "none", "-m", "32", "-smp", "2"} +
                    Words{"-name", "empty,debug-threads=on", "-drive"} +
                    Words{"file=a,,b.img,format=raw,if=virtio,id=data,throttling.iops-total=7"};
    for (const char* monitor : {"own", "test"})
      command = command + Words{"-qmp", "unix:" + folder_ / monitor + ",server=on,wait=off"};
    program_.emplace(command + more);
    EXPECT_TRUE(eventually([&] { return execute("query-status"); })) << program_->output();
  }

  std::string disk() const { return folder_ / "a,b.img"; }
  std::string monitor() const { return "qmp:" + folder_ / "own"; }
  Pid pid() { return program_->process().pid(); }

  // Returns once QEMU has done it.
  bool execute(const std::string& command, const std::string& arguments = "{}") const {
    const Fd stream = connect_unix(folder_ / "test", SOCK_STREAM);
    if (!stream) return false;
    write_all(stream.get(), R"({"execute":"qmp_capabilities"}{"execute":")" + command + R"(","arguments":)" +
                                arguments + R"(,"id":"mine"})");
    std::string answer;
    std::array<char, 4096> buffer;
    for (pollfd ready{stream.get(), POLLIN, 0};
         answer.find("mine") == std::string::npos && ::poll(&ready, 1, 60'000) > 0;) {
      const ssize_t got = ::read(stream.get(), buffer.data(), buffer.size());
      if (got <= 0) return false;
      answer.append(buffer.data(), static_cast<size_t>(got));
    }
    return answer.find("mine") != std::string::npos && answer.find("\"error\"") == std::string::npos;
  }

 private:
  TempFolder folder_;
  std::optional<Background> program_;
};

class VmFacts : public VmTest {
 protected:
  bool wait_until(const std::string& pattern, const std::function<bool(const Record&)>& holds) const {
    return eventually([&] {
      std::this_thread::sleep_for(200ms);
      return std::ranges::any_of(Trace(path).find(pattern), holds);
    });
  }
  bool wait_for_limit(const std::string& field, int64_t limit) const {
    return wait_until("vm:disk", [&](const Record& disk) { return disk.numbers.at(field) == limit; });
  }
};

TEST_F(VmFacts, QmpGivesDisksTheirLimitsAndPausesAtTheirTimes) {
  EmptyQemu qemu({"-S"});
  start({"--vm", "db=" + qemu.monitor(), "-e", "vm:*"});
  ASSERT_TRUE(wait_for("vm:pause", 2));
  // The recorder hears of this one late.
  recorder->process().signal(SIGSTOP);
  const Nanos before = continuous_now();
  EXPECT_TRUE(qemu.execute("cont"));
  const Nanos after = continuous_now();
  std::this_thread::sleep_for(30ms);
  recorder->process().signal(SIGCONT);
  ASSERT_TRUE(qemu.execute("block_set_io_throttle", R"({"device":"data","iops":0,"iops_rd":5,"iops_wr":6,)"
                                                    R"("bps":70000,"bps_rd":0,"bps_wr":0})"));
  ASSERT_TRUE(wait_for_limit("read_iops", 5));
  const Trace trace = stop();
  EXPECT_THAT(recorder->output(), Not(HasSubstr("agent")));

  const std::vector<Record> resumes = trace.find("host/vm:resume");
  ASSERT_EQ(resumes.size(), 1U);
  EXPECT_GE(resumes[0].time, before - 1ms);
  EXPECT_LE(resumes[0].time, after + 1ms);
  EXPECT_LE(trace.find("vm:pause").back().time, resumes[0].time);

  const Record hypervisor = trace.find("host/vm:hypervisor").at(0);
  EXPECT_EQ(hypervisor.texts.at("vm"), "db");
  EXPECT_EQ(hypervisor.numbers.at("pid"), raw(qemu.pid()));
  EXPECT_EQ(hypervisor.texts.at("manager"), "");
  const std::vector<Record> disks = trace.find("host/vm:disk");
  EXPECT_EQ(disks.front().texts.at("disk"), "data");
  EXPECT_EQ(disks.front().texts.at("backing"), qemu.disk());
  EXPECT_EQ(disks.front().numbers.at("host_disk"), raw(disk_holding(qemu.disk())));
  EXPECT_EQ(disks.front().numbers.at("iops"), 7);
  EXPECT_EQ(disks.back().numbers.at("iops"), 0);
  EXPECT_EQ(disks.back().numbers.at("write_iops"), 6);
  EXPECT_EQ(disks.back().numbers.at("bytes"), 70'000);
  EXPECT_EQ(trace.catalog.vcpus().size(), 2U);
}

TEST_F(VmFacts, APidGivesVcpusThatAMergeShifts) {
  const Nanos before = continuous_now();
  EmptyQemu qemu;
  const Nanos after = continuous_now();
  const std::string pid = std::to_string(raw(qemu.pid()));
  start({"--vm", "pid:" + pid});
  ASSERT_TRUE(wait_for("vm:disk"));
  const Trace trace = stop();
  const Record disk = trace.find("vm:disk").at(0);
  EXPECT_EQ(disk.texts.at("vm"), "pid" + pid);
  EXPECT_EQ(disk.texts.at("backing"), qemu.disk());
  EXPECT_EQ(disk.numbers.at("iops"), 7);
  EXPECT_EQ(trace.find("vm:vcpu_wait").empty(), can_trace_kernel());
  ASSERT_EQ(trace.catalog.vcpus().size(), 2U);
  const VcpuInfo vcpu = trace.catalog.vcpus()[1];
  EXPECT_TRUE(vcpu.emulated);
  EXPECT_GE(vcpu.from, before - 10ms);
  EXPECT_LE(vcpu.from, after);

  const Finished merged = run_hvtrace({"merge", "-o", folder / "m.hvt", "-i", path, "--offset", "5s"});
  ASSERT_EQ(merged.status, 0) << merged.errors;
  const Trace shifted(folder / "m.hvt");
  EXPECT_EQ(shifted.find("vm:disk").at(0).time, disk.time + 5s);
  EXPECT_EQ(shifted.catalog.vcpus().at(1).from, vcpu.from + 5s);
  const ThreadName* thread = shifted.catalog.thread(kHostMachine, vcpu.thread);
  ASSERT_NE(thread, nullptr);
  EXPECT_EQ(thread->name, "CPU 1/TCG");
  EXPECT_EQ(thread->parent, Pid{::getpid()});
}

TEST_F(VmFacts, BadAddressesAreRefused) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"pid:", "names no VM"},
      {"pid:-4", "names no VM"},
      {"pid:web1", "names no VM"},
      {"qmp:", "names no VM"},
      {"pid:5000001", "there is no process"},
      {"pid:" + std::to_string(::getpid()), "no thread that is named as a vCPU"},
      {"qmp:" + folder / "absent", folder / "absent"}};
  for (const auto& [address, cause] : cases) {
    const Finished finished = run_hvtrace({"record", "-o", path, "-d", "1ms", "--vm", address});
    EXPECT_NE(finished.status, 0) << address;
    EXPECT_THAT(finished.errors, HasSubstr(cause));
  }
}

TEST_F(VmFacts, NeedNoRoot) {
  const Words as_user = ::geteuid() == 0 ? kAsNobody : Words{};
  EmptyQemu qemu({}, as_user);
  run({"cp", built("bin/hvtrace"), folder.path()});
  run({"chmod", "a+rwX", folder.path()});
  recorder.emplace(as_user + Words{folder / "hvtrace", "record", "-o", path, "--vm", qemu.monitor()},
                   Words{"XDG_RUNTIME_DIR=" + folder.path()});
  ASSERT_TRUE(eventually([&] { return !read_file(path).value_or("").empty(); })) << recorder->output();
  ASSERT_TRUE(wait_for("vm:vcpu_wait", 4));
  const Trace trace = stop();
  EXPECT_THAT(trace.find("sched:*"), IsEmpty());
  EXPECT_EQ(trace.find("vm:disk").at(0).numbers.at("iops"), 7);
  EXPECT_EQ(trace.find("vm:vcpu_wait")[1].numbers.at("vcpu"), 1);
  for (const Tid tid : {Tid{raw(qemu.pid())}, trace.catalog.vcpus().at(0).thread}) {
    ASSERT_NE(trace.catalog.thread(kHostMachine, tid), nullptr);
    EXPECT_EQ(trace.catalog.thread(kHostMachine, tid)->pid, qemu.pid());
  }
}

TEST_F(VmFacts, ASessionSeesOnlyThoseOfItsOwnVms) {
  const EmptyQemu first({"-S"});
  const EmptyQemu second({"-S"});
  const Service service;
  const Background other({built("bin/hvtrace"), "record", "-e", "vm:*", "-o", folder / "other.hvt", "--vm",
                          "first=" + first.monitor()},
                         service.environment());
  ASSERT_TRUE(eventually([&] {
    return !read_file(folder / "other.hvt").value_or("").empty() &&
           !Trace(folder / "other.hvt").find("vm:pause").empty();
  })) << other.output();
  recorder.emplace(
      Words{built("bin/hvtrace"), "record", "-e", "vm:*", "-o", path, "--vm", "second=" + second.monitor()},
      service.environment());
  ASSERT_TRUE(eventually([&] { return !read_file(path).value_or("").empty(); })) << recorder->output();
  ASSERT_TRUE(wait_for("vm:pause", 3));
  EXPECT_THAT(service.hvtrace({"status"}).output, testing::AllOf(HasSubstr("first"), HasSubstr("second")));
  const Trace trace = stop();
  for (const Record& record : trace.find("vm:*")) EXPECT_EQ(record.texts.at("vm"), "second");
  for (const SourceInfo& source : trace.catalog.sources()) EXPECT_THAT(source.name, Not(HasSubstr("first")));
}

TEST_F(VmFacts, ThreadsFollowTheirProcessIntoACgroupAndChildrenInheritIt) {
  NEEDS_KERNEL();
  NEEDS_CGROUPS();
  const TestCgroup cgroup;
  EmptyQemu qemu({"-S"});
  start({"--vm", qemu.monitor()});
  ASSERT_TRUE(wait_for("sched:sched_switch"));
  ASSERT_TRUE(cgroup.add(qemu.pid()));
  // Both are gone before the recorder can look.
  recorder->process().signal(SIGSTOP);
  const Finished shell = run({"sh", "-c", "echo $$ >" + cgroup.procs() + "; true & echo $$ $!; wait"});
  recorder->process().signal(SIGCONT);
  ASSERT_TRUE(
      wait_until("vm:hypervisor", [&](auto& fact) { return fact.texts.at("cgroup") == cgroup.path(); }));
  const Trace trace = stop();
  const auto thread = [&](int32_t tid) {
    const ThreadName* known = trace.catalog.thread(kHostMachine, Tid{tid});
    return known != nullptr ? *known : ThreadName{};
  };
  const ThreadName child = thread(std::stoi(shell.output.substr(shell.output.find(' '))));
  EXPECT_EQ(child.parent, Pid{std::stoi(shell.output)});
  EXPECT_EQ(child.cgroup, cgroup.path());
  EXPECT_EQ(thread(raw(child.parent)).parent, Pid{::getpid()});
  EXPECT_EQ(thread(raw(trace.catalog.vcpus().at(1).thread)).cgroup, cgroup.path());
  EXPECT_NE(thread(::getpid()).cgroup, cgroup.path());
  EXPECT_EQ(thread(::getpid()).parent, Pid{::getppid()});
  EXPECT_THAT(trace.find("cgroup:cgroup_attach_task"), IsEmpty());
}

TEST_F(VmFacts, AGuestHasItsDisksQuotasAndLineage) {
  write_file(folder / "disk", std::string(size_t{1} << 20, '\0'));
  const TestGuest guest(test_image(folder, {"--module", "virtio_blk"}),
                        {.extra = {"-drive", "file=" + folder / "disk" + ",format=raw,if=virtio"}});
  start({"--vm", guest.address("web", true)});
  // Version 2, which is not even mounted when the recording starts.
  const Finished planted = guest.shell(
      "c=/sys/fs/cgroup; mount -t cgroup2 none $c && echo +cpu >$c/cgroup.subtree_control && mkdir -p "
      "$c/db/hog && echo 2000 100000 >$c/db/cpu.max && dd if=/dev/vda of=/dev/null count=1 2>/dev/null && "
      "{ sh -c \"echo \\$\\$ >$c/db/hog/cgroup.procs; while :; do :; done\" >/dev/null 2>&1 & echo $!; }");
  ASSERT_EQ(planted.status, 0) << planted.output;
  ASSERT_TRUE(
      wait_until("web/cgroup:cpu_quota", [](auto& fact) { return fact.numbers.at("throttled_ns") > 0; }));
  const Trace trace = stop();
  const Record quota = trace.find("web/cgroup:cpu_quota").back();
  EXPECT_EQ(quota.texts.at("cgroup"), "/db");
  EXPECT_EQ(quota.numbers.at("quota_ns"), 2'000'000);
  EXPECT_EQ(quota.numbers.at("period_ns"), 100'000'000);
  // QEMU starts a thread for the read.
  const Pid qemu{static_cast<int32_t>(trace.find("vm:hypervisor").at(0).numbers.at("pid"))};
  EXPECT_TRUE(std::ranges::any_of(trace.catalog.threads(), [&](const ThreadInfo& info) {
    return info.machine == kHostMachine && info.thread.pid == qemu && info.thread.name == "worker";
  }));
  const MachineInfo& web = trace.catalog.machines().at(1);
  const ThreadName* hog = trace.catalog.thread(web.id, Tid{std::stoi(planted.output)});
  ASSERT_NE(hog, nullptr);
  EXPECT_EQ(hog->cgroup, "/db/hog");
  EXPECT_GT(hog->parent, Pid{0});
  ASSERT_EQ(web.system.disks.size(), 1U);
  EXPECT_EQ(web.system.disks[0].name, "vda");
  EXPECT_EQ(trace.find("web/block:block_rq_complete").at(0).numbers.at("dev"), raw(web.system.disks[0].disk));
  EXPECT_TRUE(std::ranges::any_of(trace.find("web/sched:sched_waking"), [](const Record& wake) {
    return wake.texts.at("context") == "interrupt";
  }));
}

TEST_F(VmFacts, LibvirtGivesLimitsPausesAndNewVcpusWithNoTaint) {
  NEEDS_PROGRAM("libvirtd");
  NEEDS_PROGRAM("virsh");
  LibvirtDaemon daemon(LibvirtDaemon::Kind::kSession, test_image(folder));
  const std::string image = daemon.path("disk");
  write_file(image, std::string(size_t{1} << 20, '\0'));
  ::chmod(image.c_str(), 0666);
  daemon.create({.name = "db1",
                 .devices = kAgentChannel + ("<disk type='file'><source file='" + image) +
                            "'/><target dev='vda' bus='virtio'/></disk>"});
  const auto virsh = [&](const Words& command) { ASSERT_EQ(daemon.virsh(command).status, 0) << command[0]; };
  virsh({"suspend", "db1"});
  start({"--connect", daemon.uri(), "--vm", "db1", "-e", "vm:*"});
  ASSERT_TRUE(wait_for("vm:pause"));
  virsh({"resume", "db1"});
  virsh({"blkdeviotune", "db1", "vda", "--total-iops-sec", "5", "--write-bytes-sec", "9000"});
  ASSERT_TRUE(wait_for_limit("iops", 5));
  EXPECT_THAT(daemon.virsh({"dominfo", "db1"}).output, Not(HasSubstr("tainted")));
  virsh({"save", "db1", daemon.path("saved")});
  const Nanos saved = continuous_now();
  virsh({"restore", daemon.path("saved")});
  ASSERT_TRUE(wait_for("vm:resume", 2));
  const int64_t first_pid = Trace(path).find("vm:hypervisor").at(0).numbers.at("pid");
  ASSERT_TRUE(wait_until("vm:hypervisor", [&](auto& fact) { return fact.numbers.at("pid") != first_pid; }));
  const Trace trace = stop();

  EXPECT_EQ(trace.find("vm:hypervisor").at(0).texts.at("manager"), "libvirt");
  const std::vector<Record> disks = trace.find("vm:disk");
  EXPECT_EQ(disks.front().texts.at("disk"), "vda");
  EXPECT_EQ(disks.front().texts.at("backing"), image);
  EXPECT_EQ(disks.front().numbers.at("iops"), 0);
  EXPECT_EQ(disks.back().numbers.at("write_bytes"), 9000);
  ASSERT_EQ(trace.find("vm:resume").size(), 2U);
  EXPECT_GT(trace.find("vm:resume")[1].time, saved);
  ASSERT_EQ(trace.catalog.vcpus().size(), 2U);
  EXPECT_LT(trace.catalog.vcpus()[0].from, trace.catalog.trace().start);
  EXPECT_GE(trace.catalog.vcpus()[1].from, saved - 10ms);
  EXPECT_LT(trace.catalog.vcpus()[1].from, trace.find("vm:resume")[1].time);
}

}  // namespace
}  // namespace hvtrace::test
