// VMs with neither libvirt nor agent: pid:N and qmp:PATH.
#include <poll.h>
#include <pthread.h>

#include <array>
#include <latch>

#include "base/text.hpp"
#include "base/unix_socket.hpp"
#include "vm/fixture.hpp"

namespace hvtrace::test {
namespace {

using testing::ElementsAre;
using testing::ElementsAreArray;

class Hypervisor : public VmTest {
 protected:
  // It has nothing to boot. `monitor` is for hvtrace.
  void start_qemu(const Words& options, const Words& launcher = {}) {
    qemu.emplace(launcher +
                 Words{"qemu-system-x86_64", "-nodefaults", "-display", "none", "-m", "32", "-smp", "2",
                       "-qmp", "unix:" + folder / "test" + ",server=on,wait=off"} +
                 options);
    ASSERT_TRUE(eventually([&] { return !ask("query-status").empty(); })) << qemu->output();
  }
  Words own_monitor() const { return {"-qmp", "unix:" + monitor + ",server=on,wait=off"}; }

  static std::string read_until(const Fd& stream, const std::string& mark) {
    std::string answer;
    std::array<char, 4096> buffer;
    for (pollfd ready{stream.get(), POLLIN, 0}; answer.find(mark) == std::string::npos;) {
      const ssize_t got =
          ::poll(&ready, 1, 60'000) > 0 ? ::read(stream.get(), buffer.data(), buffer.size()) : 0;
      if (got <= 0) return {};
      answer.append(buffer.data(), static_cast<size_t>(got));
    }
    return answer;
  }
  std::string ask(const std::string& command) const {
    const Fd stream = connect_unix(folder / "test", SOCK_STREAM);
    if (!stream) return {};
    write_all(stream.get(), R"({"execute":"qmp_capabilities"}{"execute":")" + command + R"(","id":"mine"})");
    return read_until(stream, "mine");
  }
  std::vector<int32_t> threads_by_qemus_word() const {
    const std::string answer = ask("query-cpus-fast");
    const auto words = split(answer, "\"{}:, ");
    std::vector<int32_t> threads;
    for (size_t at = 0; at + 1 < words.size(); ++at) {
      // A place in the topology has the same key.
      if (words[at] == "thread-id" && words[at + 1] != "0")
        threads.push_back(parse_integer<int32_t>(words[at + 1]).value());
    }
    return threads;
  }
  std::string by_pid() { return "pid:" + std::to_string(raw(qemu->process().pid())); }

  Finished record(const std::string& address, const Words& launcher = {}) const {
    return run(launcher +
               Words{built("bin/hvtrace"), "record", "-o", path, "-e", "vm:*", "-d", "1ms", "--vm", address});
  }
  std::vector<int32_t> recorded_threads(const std::string& address, const Words& launcher = {}) const {
    const Finished recorded = record(address, launcher);
    EXPECT_EQ(recorded.status, 0) << recorded.errors;
    std::vector<int32_t> threads;
    if (recorded.status != 0) return threads;
    const Trace trace(path);
    for (const VcpuInfo& vcpu : trace.catalog.vcpus()) {
      EXPECT_EQ(vcpu.index, threads.size());
      threads.push_back(raw(vcpu.thread));
    }
    return threads;
  }

  std::string monitor = folder / "own";
  std::optional<Background> qemu;
};

TEST_F(Hypervisor, AnEmulatorWithNamelessThreadsNeedsItsMonitor) {
  start_qemu(own_monitor() + Words{"-S", "-name", "plain,debug-threads=off"});
  const std::vector<int32_t> threads = threads_by_qemus_word();
  ASSERT_EQ(threads.size(), 2U);
  EXPECT_EQ(recorded_threads("qmp:" + monitor), threads);
  const Finished refused = record(by_pid());
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.errors, HasSubstr("debug-threads=on"));
}

TEST_F(Hypervisor, BothFormsGiveTracksInPerfetto) {
  NEEDS_KERNEL();
  NEEDS_SHARED("tools/perfetto-query");
  start_qemu(own_monitor() + Words{"-S", "-name", "named,debug-threads=on"});
  for (const std::string& address : {by_pid(), "qmp:" + monitor}) {
    start({"--vm", "g=" + address, "-o", folder / "t.pftrace"});
    ASSERT_TRUE(wait_for("vm:hypervisor"));
    ask("cont");
    ask("stop");
    stop();
    EXPECT_EQ(
        ask_perfetto(folder / "t.pftrace",
                     "select distinct t.name from slice s join track t on t.id = s.track_id where s.name = "
                     "'in guest' order by 1"),
        "guest g: vCPU 0\nguest g: vCPU 1\n");
  }
}

TEST_F(Hypervisor, OneThreadForAllVcpusIsOneTrack) {
  start_qemu(own_monitor() + Words{"-S", "-name", "one,debug-threads=on", "-accel", "tcg,thread=single"});
  for (const std::string& address : {by_pid(), "qmp:" + monitor})
    EXPECT_THAT(recorded_threads(address), ElementsAre(threads_by_qemus_word().at(0))) << address;
}

TEST_F(Hypervisor, TheThreadIdsOfAContainerAreTranslated) {
  SKIP_UNLESS(::geteuid() == 0, "a pid namespace needs root");
  start_qemu(own_monitor() + Words{"-S", "-name", "plain,debug-threads=off"},
             {"unshare", "--pid", "--fork", "--kill-child"});
  const std::vector<int32_t> inner = threads_by_qemus_word();
  const std::vector<int32_t> outer = recorded_threads("qmp:" + monitor);
  ASSERT_EQ(outer.size(), 2U);
  for (size_t i = 0; i < outer.size(); ++i) {
    EXPECT_THAT(read_file("/proc/" + std::to_string(outer[i]) + "/status").value_or(""),
                HasSubstr("NSpid:\t" + std::to_string(outer[i]) + "\t" + std::to_string(inner.at(i)) + "\n"));
  }
  qemu->process().signal(SIGKILL);
}

// As under libvirt or systemd's socket activation.
TEST_F(Hypervisor, AMonitorThatAnotherProcessMadeLeadsToQemu) {
  const Fd listener = listen_unix(monitor, SOCK_STREAM);
  Fd inherited{::dup(listener.get())};
  start_qemu({"-S", "-name", "plain,debug-threads=off", "-mon", "own,mode=control", "-chardev",
              "socket,id=own,server=on,wait=off,fd=" + std::to_string(inherited.get())});
  inherited.reset();
  // The kernel names the last process that called this, and QEMU may have called it too.
  ASSERT_EQ(::listen(listener.get(), 1), 0);
  start({"--vm", "qmp:" + monitor, "-e", "vm:*"});
  ASSERT_TRUE(wait_for("vm:hypervisor"));
  const Trace trace = stop();
  EXPECT_EQ(trace.find("vm:hypervisor").at(0).numbers.at("pid"), raw(qemu->process().pid()));
  EXPECT_EQ(trace.catalog.vcpus().size(), 2U);
}

TEST_F(Hypervisor, AMonitorThatIsTakenOrIsNoneIsRefusedAndSentNothing) {
  start_qemu(own_monitor() + Words{"-S"});
  const Fd holder = connect_unix(monitor, SOCK_STREAM);
  ASSERT_THAT(read_until(holder, "QMP"), Not(IsEmpty()));
  // Both wait for the same time-out.
  const Fd console = listen_unix(folder / "console", SOCK_STREAM);
  Background mistaken(
      {built("bin/hvtrace"), "record", "-o", folder / "other.hvt", "--vm", "qmp:" + folder / "console"});
  const Finished refused = record("qmp:" + monitor);
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.errors, ContainsRegex("another client holds it.*--vm " + by_pid()));

  EXPECT_EQ(mistaken.process().wait(60s), 1);
  const Fd stream{::accept(console.get(), nullptr, nullptr)};
  char byte = 0;
  EXPECT_EQ(::read(stream.get(), &byte, 1), 0);
}

TEST_F(Hypervisor, AProcessThatIsNoneIsNamedInTheRefusal) {
  Background sleeper({"sleep", "600"});
  const Finished refused = record("pid:" + std::to_string(raw(sleeper.process().pid())));
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.errors, ContainsRegex(R"(\(sleep\).*that of a hypervisor)"));
}

// This process stands in for Firecracker, Cloud Hypervisor, crosvm and kvmtool.
TEST_F(Hypervisor, ThreadsAreFoundByTheNamesThatOtherHypervisorsGiveThem) {
  for (const std::string prefix : {"fc_vcpu ", "vcpu", "crosvm_vcpu", "kvm-vcpu-"}) {
    std::array<int32_t, 3> ids{};
    std::latch named(std::ssize(ids));
    std::latch recorded(1);
    std::vector<std::jthread> threads;
    // Neither their age nor the alphabet gives the order.
    for (const size_t index : {2U, 0U, 1U}) {
      threads.emplace_back([&, index] {
        ::pthread_setname_np(::pthread_self(), (prefix + std::to_string(index * 5)).c_str());
        ids.at(index) = ::gettid();
        named.count_down();
        recorded.wait();
      });
    }
    named.wait();
    EXPECT_THAT(recorded_threads("pid:" + std::to_string(::getpid())), ElementsAreArray(ids)) << prefix;
    recorded.count_down();
  }
}

// It starts a rig, and runs again inside it.
TEST_F(Hypervisor, OnKvmNamelessThreadsAreFoundWithAndWithoutDebugfs) {
  if (!inside_rig()) {
    const std::string name = testing::UnitTest::GetInstance()->current_test_info()->name();
    const Finished inside = in_a_rig(
        name,
        [&](const Rig& rig) {
          return rig.run_with_console_copy(built("tests/hosts-tests") + " --gtest_filter=*." + name, 600s);
        },
        [](const std::string& console) { return console.find(": Failure") != std::string::npos; });
    EXPECT_EQ(inside.status, 0) << inside.errors;
    EXPECT_THAT(inside.output, HasSubstr("[  PASSED  ] 1 test."));
    return;
  }
  // With this firmware the first vCPU spins for ever, on `jmp $`, and the second sleeps.
  std::string firmware(size_t{64} << 10, '\0');
  write_file(folder / "firmware", firmware.replace(firmware.size() - 16, 2, "\xeb\xfe"));
  start_qemu({"-accel", "kvm", "-name", "plain,debug-threads=off", "-bios", folder / "firmware"});
  const std::vector<int32_t> threads = threads_by_qemus_word();
  ASSERT_EQ(threads.size(), 2U);
  EXPECT_EQ(recorded_threads(by_pid()), threads);
  EXPECT_EQ(recorded_threads(by_pid(), without_tsc_offsets()), threads);
  EXPECT_FALSE(Trace(path).catalog.vcpus().at(0).emulated);
}

}  // namespace
}  // namespace hvtrace::test
