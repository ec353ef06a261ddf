// Runs the commands of the README and of the task pages as they stand there, on a host with the trouble that
// each page is about.
#include <gmock/gmock.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>

#include <filesystem>
#include <map>

#include "base/unix_socket.hpp"
#include "fleet/engines.hpp"
#include "manual/page.hpp"
#include "vm/libvirt_daemon.hpp"

namespace hvtrace::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::StartsWith;

class Manual : public testing::Test {
 protected:
  void SetUp() override {
    NEEDS_KERNEL();
    NEEDS_PROGRAM("libvirtd");
    NEEDS_PROGRAM(std::string(kPostgresPrograms) + "/pgbench");
    // The pages name the system's own folders. This test and its children get empty ones.
    ASSERT_EQ(::unshare(CLONE_NEWNS), 0);
    ASSERT_EQ(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    for (const char* system_folder : {"/run", "/etc/default", "/srv"}) empty_out(system_folder);
    std::filesystem::create_symlink(in_checkout("tests/manual/stand-ins/run"), folder / "run");
    std::filesystem::create_symlink(in_checkout("fleet"), folder / "fleet");
    std::filesystem::copy_file(built("tests/starving-app"), folder / "my-program");
  }
  void TearDown() override {
    if (!std::filesystem::exists("/run/hvtrace.pid")) return;
    EXPECT_EQ(bash("systemctl stop hvtrace").status, 0);
  }

  static void empty_out(const char* path) { ASSERT_EQ(::mount("none", path, "tmpfs", 0, "mode=755"), 0); }

  // db1 serves pgbench's transactions, with a pause after each.
  void boot_database() {
    const GuestImage image = test_image(image_folder, prepare_database(image_folder / "disk"));
    libvirt.emplace(LibvirtDaemon::Kind::kSession, image);
    std::filesystem::copy_file(image_folder / "disk", libvirt->path("disk"));
    run({"chmod", "666", libvirt->path("disk")});
    libvirt->create({.name = "db1",
                     .devices = "<disk type='file'><driver type='raw' cache='unsafe'/><source file='" +
                                libvirt->path("disk") + "'/><target dev='vda' bus='virtio'/></disk>" +
                                kAgentChannel,
                     .memory_mib = 512});
    const std::string programs = kPostgresPrograms;
    in_guest("db1", "start-database " + programs);
    in_guest("db1",
             "echo 'UPDATE pgbench_branches SET bbalance = bbalance + 1;' >/tmp/query; " + programs +
                 "/pgbench -h /tmp -U bench -n -R 20 -T 3600 -P 1 -f /tmp/query postgres >/tmp/load 2>&1 &");
    in_guest("db1",
             "kill $(pidof demo-client); until grep -q 'progress: [3-9]' /tmp/load; do usleep 200000; done");
  }
  // A guest's shell keeps it busy while nobody is connected, so the connection stays open afterwards.
  void in_guest(const std::string& vm, const std::string& line) {
    shells.erase(vm);
    const Finished ran = libvirt->shell(vm, line);
    EXPECT_EQ(ran.status, 0) << line << "\n" << ran.output;
    shells[vm] = connect_unix(libvirt->shell_socket(vm), SOCK_STREAM);
  }
  // web2 then runs `cruncher` on db1's core.
  void plant_neighbour() {
    libvirt->create({.name = "web2", .devices = kAgentChannel, .memory_mib = 512});
    in_guest("web2",
             "printf '#!/bin/sh\\nwhile :; do :; done' >/bin/cruncher; chmod +x /bin/cruncher; "
             "kill $(pidof demo-client); cruncher >/dev/null 2>&1 &");
    const std::string core = std::to_string(::sched_getcpu());
    for (const std::string vm : {"db1", "web2"})
      run({"taskset", "--all-tasks", "--cpu-list", "--pid", core, pid_of(vm)});
  }
  // The last of these requests, and a query behind them, wait for seconds.
  void stall_disk() {
    limit_disk(1);
    in_guest("db1",
             "for i in 1 2 3 4; do dd if=/dev/vda of=/dev/null iflag=direct bs=4k count=1 skip=${i}00 & done "
             ">/dev/null 2>&1; sleep 4");
    limit_disk(0);
  }
  std::string pid_of(const std::string& vm) const {
    return read_line(libvirt->path("libvirt/qemu/run/" + vm + ".pid"));
  }
  void limit_disk(int requests_a_second) const {
    libvirt->virsh(
        {"blkdeviotune", "db1", "vda", "--live", "--total-iops-sec", std::to_string(requests_a_second)});
  }

  Finished bash(const std::string& script) const {
    std::string path = in_checkout("tests/manual/stand-ins") + ":" + built("bin");
    for (const char* program : {kDuckDb, kSpark, kPromtool})
      path += ":" + std::filesystem::path(tool(program)).parent_path().string();
    return run_and_capture(
        {.command = {"env", "-C", folder.path(), "bash", "-e", "-o", "pipefail", "-c", script},
         .environment = {"PATH=" + path + ":/usr/bin:/usr/sbin", "USER=root",
                         "LIBVIRT_DEFAULT_URI=" + (libvirt ? libvirt->uri() : ""),
                         "SPARK_HOME=" + tool("spark/pyspark"), "SPARK_LOCAL_IP=127.0.0.1"}},
        5min);
  }
  void open(const std::string& page) {
    const Words scripts = Page(page).scripts;
    unread.assign(scripts.begin(), scripts.end());
  }
  // Runs the page's blocks up to the next that has these words, and returns that block's output.
  std::string run_through(const std::string& words) {
    for (; !unread.empty(); unread.pop_front()) {
      const std::string script = unread.front();
      const Finished ran = bash(script);
      std::printf("%s%s%s\n", script.c_str(), ran.errors.c_str(), ran.output.c_str());
      std::fflush(stdout);
      EXPECT_EQ(ran.status, 0) << script;
      EXPECT_THAT(ran.errors, testing::Not(HasSubstr("no event matched"))) << script;
      if (script.find(words) == std::string::npos) continue;
      unread.pop_front();
      return ran.output;
    }
    ADD_FAILURE() << "no further block has " << words;
    return "";
  }
  std::string contents_of(const std::string& file) const { return read_file(folder / file).value_or(""); }

  TempFolder folder;
  TempFolder image_folder;
  std::optional<LibvirtDaemon> libvirt;
  std::map<std::string, Fd> shells;
  std::list<std::string> unread;
};

TEST_F(Manual, TheReadme) {
  ASSERT_NO_FATAL_FAILURE(boot_database());
  plant_neighbour();
  open("README.md");
  EXPECT_THAT(run_through("hvtrace why"), StartsWith("A busy host: VM web2, running cruncher"));
  libvirt->virsh({"destroy", "web2"});
  EXPECT_THAT(run_through("./run demo"), HasSubstr("vda"));
  run_through("hvtrace export");
  EXPECT_THAT(unread, testing::IsEmpty());
  EXPECT_THAT(contents_of("report.html"), HasSubstr("db1"));
}

TEST_F(Manual, ASlowVm) {
  ASSERT_NO_FATAL_FAILURE(boot_database());
  limit_disk(5);
  open("docs/slow-vm.md");
  EXPECT_THAT(run_through("hvtrace list"), HasSubstr("query__start"));
  EXPECT_THAT(run_through("--slice"), ContainsRegex("^[^\n]*vda[^\n]*5 requests"));
  EXPECT_THAT(run_through("hvtrace agg"), HasSubstr("UPDATE pgbench_branches"));
  EXPECT_THAT(unread, testing::IsEmpty());
}

TEST_F(Manual, ARareStall) {
  ASSERT_NO_FATAL_FAILURE(boot_database());
  open("docs/rare-stall.md");
  run_through("start waits");
  stall_disk();
  const auto both_fired = [&] {
    return !contents_of("waits-0001.why.html").empty() && contents_of("logged") != "";
  };
  EXPECT_TRUE(eventually(both_fired));
  EXPECT_THAT(contents_of("logged"), StartsWith("-t hvtrace " + folder / "stalls-0001.hvt "));
  EXPECT_THAT(run_through("hvtrace status"), HasSubstr("stalls"));
  EXPECT_THAT(Json::parse(contents_of("stalls-0001.why.json"))["verdict"], HasSubstr("vda"));
  run_through("stop --remove");
  EXPECT_THAT(unread, testing::IsEmpty());
  EXPECT_NE(contents_of("now.pftrace"), "");
}

TEST_F(Manual, AStarvedGpu) {
  open("docs/starved-gpu.md");
  EXPECT_THAT(run_through("device:idle"), ContainsRegex("^A starved device[^\n]*load_batch"));
  run_through("hvtrace export");
  EXPECT_THAT(unread, testing::IsEmpty());
}

TEST_F(Manual, AFleet) {
  NEEDS_PARQUET();
  for (const char* program : {kDuckDb, kSpark, kPromtool}) NEEDS_TOOL(program);
  ASSERT_NO_FATAL_FAILURE(boot_database());
  plant_neighbour();
  empty_out("/var/lib");
  std::filesystem::create_directories("/var/lib/prometheus/node-exporter");
  open("docs/fleet.md");
  EXPECT_THAT(run_through("agg --live"), ContainsRegex("2.000 s to 4.000 s[^=]*db1"));
  EXPECT_TRUE(eventually([] {
    const std::string metrics = read_file("/var/lib/prometheus/node-exporter/hvtrace.prom").value_or("");
    return metrics.find(R"(vm="db1",kind="vm",thief="web2")") != std::string::npos;
  }));
  run_through("start waits");
  stall_disk();
  EXPECT_TRUE(eventually([] { return std::filesystem::exists("/srv/hvtrace/waits-0001.why.html"); }));
  const std::string answers = run_through("spark-sql");
  EXPECT_THAT(answers, ContainsRegex("vm +[^ ]+ web2 "));
  EXPECT_THAT(answers, HasSubstr("\tdb1\t"));
  EXPECT_THAT(unread, testing::IsEmpty());
}

}  // namespace
}  // namespace hvtrace::test
