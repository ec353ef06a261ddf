// Whose files hvtrace writes as root, under sudo, and as an ordinary user.
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>

#include <cstdio>
#include <thread>

#include "base/caller_rights.hpp"
#include "base/installation.hpp"
#include "base/output_file.hpp"
#include "base/text.hpp"
#include "outputs/fixture.hpp"

namespace hvtrace::test {
namespace {

// User 60001 runs sudo, and user 60002 is the stranger.
const Words kSudo{"SUDO_UID=60001", "SUDO_GID=60001"};

// The folder is like /tmp. In it, `closed` is root's and `home` is the caller's.
class Rights : public OutputTest {
 protected:
  void SetUp() override {
    SKIP_UNLESS(::geteuid() == 0, "acting as other users needs root");
    OutputTest::SetUp();
    prepare(R"(chmod 1777 .; mkdir -m 755 closed home; chown 60001:60001 home
               printf precious >closed/victim; chmod 644 closed/victim)");
  }

  // Each way to write a file, by the name that it writes.
  static std::vector<std::pair<std::string, Words>> writers() {
    return {{"t.hvt", record({"-d", "1ms", "-o", "t.hvt"})},
            {"t-0001.hvt", record({"-d", "1ms", "--rotate", "1s", "-o", "t.hvt"})},
            {"t.hvt", {"export", "in.hvt", "-o", "t.hvt"}},
            {"t.pftrace", {"export", "in.hvt", "-o", "t.pftrace"}},
            {"t.json", {"merge", "-i", "in.hvt", "-o", "t.json"}},
            {"t.html", {"report", "in.hvt", "--html", "t.html"}},
            {"t.html", {"why", "in.hvt", "--html", "t.html"}},
            {"t.hvt", {"snapshot", "session", "-o", "t.hvt"}}};
  }
  // `plant` makes the file $f, which must be refused, and must stay as it was.
  void expect_all_refused(const std::string& plant, const Words& environment, const std::string& cause) {
    for (const auto& [name, arguments] : writers()) {
      SCOPED_TRACE(arguments.front() + " " + name);
      prepare("rm -f t.* t-*; f=" + name + "; " + plant);
      expect_failure(hvtrace(arguments, environment), cause);
      ASSERT_EQ(content(name), "precious");
    }
  }
  Finished export_to(const std::string& output, const Words& environment = {}) const {
    return hvtrace({"export", "in.hvt", "-o", output}, environment);
  }
  std::string owner_and_mode(const std::string& name) const {
    return shell("stat --printf '%u:%g %a' " + name).output;
  }
};

TEST_F(Rights, UnderSudoTheCallersLinkReachesNothingOfRoots) {
  expect_all_refused("ln -s closed/victim $f; chown -h 60001 $f", kSudo, "cannot write");
}

TEST_F(Rights, OnlyAShellFromSudoWritesAsRootAndOnlyInRootsFolder) {
  const std::string exports = "$0 export " + folder / "in.hvt" + " -o t.txt";
  expect_failure(shell("cd closed; " + exports, kSudo + Words{"SUDO_COMMAND=/usr/bin/hvtrace"}),
                 "under sudo");
  expect_failure(shell("cd closed; " + exports, kSudo + Words{"SUDO_COMMAND=/bin/sh -c hvtrace"}),
                 "under sudo");
  expect_success(shell("cd closed; " + exports, kSudo + Words{"SUDO_COMMAND=/bin/sh"}));
  EXPECT_EQ(owner_and_mode("closed/t.txt"), "0:0 600");
  expect_success(shell("cd home; " + exports, kSudo + Words{"SUDO_COMMAND=/bin/sh"}));
  EXPECT_EQ(owner_and_mode("home/t.txt"), "60001:60001 600");
}

TEST_F(Rights, UnderSudoAStrangersOpenFileGetsNothing) {
  expect_all_refused("printf precious >$f; chmod 666 $f; chown 60002 $f", kSudo, "another user (60002)");
}

TEST_F(Rights, UnderSudoAStrangersLinkReachesNothingOfTheCallers) {
  prepare("printf precious >home/own; chown 60001 home/own; ln -s home/own t.txt; chown -h 60002 t.txt");
  expect_failure(export_to("t.txt", kSudo), "the link 't.txt' belongs to another user (60002)");
  EXPECT_EQ(content("home/own"), "precious");
}

TEST_F(Rights, UnderSudoEveryFolderOnTheWayIsJudgedAsTheCallers) {
  prepare("mkdir -m 770 group; mkdir -m 777 group/open; mkdir -m 770 ours; chgrp 60001 ours");
  for (const char* output : {"closed/t.hvt", "closed/t.ctf", "group/t.hvt", "group/open/t.hvt"}) {
    // Root's own groups must not count for the caller.
    expect_failure(run(Words{"setpriv", "--groups=0"} + command({"export", "in.hvt", "-o", output}), kSudo),
                   "Permission denied; under sudo, outputs are opened as user 60001");
    EXPECT_FALSE(exists(output));
  }
  expect_success(export_to("ours/t.hvt", kSudo));
}

TEST_F(Rights, UnderSudoTheCallersOtherGroupsCount) {
  // The group is in a file that only this command sees.
  prepare(R"(mkdir -m 770 team; chgrp 60003 team
             echo caller:x:60001:60001::/:/bin/sh >passwd; echo team:x:60003:caller >group)");
  expect_failure(export_to("team/t.hvt", kSudo), "Permission denied");
  expect_success(shell(R"(unshare -m sh -ec 'mount --bind passwd /etc/passwd; mount --bind group /etc/group
                                             "$0" export in.hvt -o team/t.hvt' "$0")",
                       kSudo));
}

TEST_F(Rights, UnderSudoAllThatIsWrittenIsTheCallersAlone) {
  prepare("printf old >home/own; chown 60001:60001 home/own; chmod 640 home/own");
  prepare("ln -s own home/link.hvt; chown -h 60001 home/link.hvt");
  expect_success(hvtrace({"export", "in.hvt", "-o", "home/link.hvt", "-o", "home/t.ctf"}, kSudo));
  EXPECT_EQ(ticks_in("home/own"), 100U);
  EXPECT_EQ(owner_and_mode("home/own"), "60001:60001 640");
  EXPECT_EQ(owner_and_mode("home/t.ctf"), "60001:60001 700");
  EXPECT_EQ(owner_and_mode("home/t.ctf/hvtrace_stream_0"), "60001:60001 600");
}

// Snapshots are opened on threads of their own, and long after the start.
TEST_F(Rights, UnderSudoLaterFilesAreOpenedAsTheCallerToo) {
  Background recorder(command(record({"--mode", "ring", "-o", "home/t.hvt"})), kSudo);
  ASSERT_TRUE(eventually([&] { return exists("home/t.hvt"); }));
  prepare("ln -s ../closed/new home/t-0001.hvt; chown -h 60001 home/t-0001.hvt");
  const auto snapshot_says = [&](const std::string& text) {
    return eventually(
        [&] {
          // Until hvtrace catches the signal, it would end by it.
          const std::string status =
              read_file("/proc/" + std::to_string(raw(recorder.process().pid())) + "/status").value_or("");
          if ((parse_integer<uint64_t>(word_after(status, "SigCgt:"), 16).value_or(0) >> (SIGUSR1 - 1) & 1) !=
              0)
            recorder.process().signal(SIGUSR1);
          return recorder.output().find(text) != std::string::npos;
        },
        20s);
  };
  ASSERT_TRUE(snapshot_says("wrote home/t-0002.hvt")) << recorder.output();
  prepare("chown 0 home");
  EXPECT_TRUE(snapshot_says("Permission denied")) << recorder.output();
  EXPECT_EQ(recorder.interrupt(), 0);
  EXPECT_FALSE(exists("closed/new"));
  EXPECT_EQ(owner_and_mode("home/t-0002.hvt"), "60001:60001 600");
}

TEST_F(Rights, ALinkThatWaitsForALaterPartIsNotFollowed) {
  // The caller runs the command, and the build folder may be closed to others.
  prepare("cp " + built("tests/traced-app") + " app; cp -L " + built("lib/libhvtrace.so") + "* .");
  for (const Words& environment : {kSudo, Words{}}) {
    prepare(
        "rm -f t-*; ln -s closed/victim t-0002.hvt; chown -h 60001 t-0002.hvt; touch -hd yesterday "
        "t-0002.hvt");
    const Finished finished = hvtrace(record({"--rotate", "100ms", "-o", "t.hvt", "--", "env",
                                              "LD_LIBRARY_PATH=.", "./app", "steady", "30000"}),
                                      environment);
    EXPECT_EQ(finished.status, 1);
    EXPECT_THAT(finished.errors, HasSubstr("cannot write 't-0002.hvt'"));
    EXPECT_EQ(content("closed/victim"), "precious");
  }
}

TEST_F(Rights, AFullFileIsSealedByItsDescriptorAndNotByItsName) {
  prepare("head -c 100000 /dev/zero | cat in.hvt - >closed/old.hvt");
  const std::string before = content("closed/old.hvt");
  const std::string swap =
      R"(mv t.hvt moved.hvt; ln -s closed/old.hvt t.hvt; ulimit -f unlimited; exec "$0" noisy 100000)";
  const Finished finished =
      run(Words{"prlimit", "--fsize=100000:"} +
          command(record({"-o", "t.hvt", "--", "sh", "-c", swap, built("tests/traced-app")})));
  expect_failure(finished, "File too large");
  EXPECT_TRUE(content("closed/old.hvt") == before);
  EXPECT_GT(Trace(folder / "moved.hvt").status("host/traced-app*").ledger.lost, 0U);
  ticks_in("moved.hvt");
}

TEST_F(Rights, RootFollowsNoOtherUsersLink) {
  expect_all_refused("ln -s closed/victim $f; chown -h 60002 $f", {}, "belongs to another user (60002)");
}

TEST_F(Rights, RootWritesIntoNoOtherUsersFile) {
  expect_all_refused("printf precious >$f; chown 60002 $f", {}, "it belongs to another user (60002)");
}

TEST_F(Rights, RootFollowsNoOtherUsersLinkOnTheWay) {
  prepare("ln -s closed way; chown -h 60002 way; ln -s way/victim own.txt; ln -s closed/new far.txt");
  prepare("chown -h 60002 far.txt");
  expect_failure(export_to("way/t.hvt"), "the link 'way' belongs to another user");
  expect_failure(export_to("way/t.ctf"), "the link 'way' belongs to another user");
  expect_failure(export_to("own.txt"), "the link 'way' belongs to another user");
  expect_failure(export_to("far.txt"), "the link 'far.txt' belongs to another user");
  EXPECT_EQ(list_folder(folder / "closed"), Words{"victim"});
  EXPECT_EQ(content("closed/victim"), "precious");
}

TEST_F(Rights, RootTrustsAHardLinkOnlyWhereNobodyElseCouldMakeIt) {
  prepare(
      "ln closed/victim home/t.txt; ln -s \"$PWD/closed/victim\" closed/link; ln -P closed/link "
      "home/link.txt");
  expect_failure(export_to("home/t.txt"), "it is a hard link");
  expect_failure(export_to("home/link.txt"), "the link 'link.txt' is a hard link");
  EXPECT_EQ(content("closed/victim"), "precious");
  prepare("ln closed/victim closed/t.txt");
  expect_success(export_to("closed/t.txt"));
}

TEST_F(Rights, AStrangersPipeIsRefusedAndNotWaitedFor) {
  prepare("mkfifo -m 666 t.txt; chown 60002 t.txt");
  for (const Words& environment : {kSudo, Words{}})
    expect_failure(run(Words{"timeout", "20"} + command({"export", "in.hvt", "-o", "t.txt"}), environment),
                   "another user");
}

TEST_F(Rights, ACtfFolderIsJudgedAsAFileIs) {
  prepare(R"(mkdir closed/old; printf precious >closed/old/hvtrace_stream_7
             ln -s closed/old link.ctf; chown -h 60002 link.ctf
             mkdir -m 777 theirs.ctf; chown 60002 theirs.ctf
             mkdir -m 777 a.ctf b.ctf; ln -s ../closed/victim a.ctf/metadata; chown -h 60002 a.ctf/metadata
             ln -s ../closed/victim b.ctf/hvtrace_stream_0)");
  for (const Words& environment : {kSudo, Words{}}) {
    expect_failure(export_to("link.ctf", environment), "another user");
    expect_failure(export_to("theirs.ctf", environment), "another user");
    expect_failure(export_to("a.ctf", environment), "cannot write 'a.ctf/metadata'");
  }
  expect_success(export_to("b.ctf"));
  EXPECT_EQ(content("closed/old/hvtrace_stream_7"), "precious");
  EXPECT_EQ(content("closed/victim"), "precious");
}

TEST_F(Rights, SwappingANameWhileItIsOpenedGainsNothing) {
  prepare("ln -s ../closed/victim home/other; chown -h 60002 home/other; touch home/t.txt");
  const std::string name = folder / "home/t.txt";
  const std::string other = folder / "home/other";
  const std::jthread swapper([&](const std::stop_token& stop) {
    while (!stop.stop_requested())
      ::renameat2(AT_FDCWD, name.c_str(), AT_FDCWD, other.c_str(), RENAME_EXCHANGE);
  });
  int written = 0;
  int refused = 0;
  ASSERT_TRUE(eventually([&] {
    for (int i = 0; i < 1000; ++i) {
      try {
        OutputFile(name).write("x");
        ++written;
      } catch (const Error&) {
        ++refused;
      }
    }
    return written > 0 && refused > 0 && written + refused >= 3000;
  }));
  EXPECT_EQ(content("closed/victim"), "precious");
}

TEST_F(Rights, DevicesPipesAndStandardOutputStillWork) {
  prepare("ln -s /dev/null null.hvt; ln -s /dev/stdout out.txt; mkfifo pipe.txt");
  for (const Words& environment : {Words{}, kSudo}) {
    expect_success(export_to("null.hvt", environment));
    EXPECT_THAT(export_to("out.txt", environment).output, HasSubstr("app:tick"));
    for (const std::string output : {"-", "/dev/stdout", "/dev/fd/5"})
      EXPECT_THAT(shell(R"("$0" report in.hvt --html )" + output + " 5>&1 | cat", environment).output,
                  HasSubstr("<html"));
    EXPECT_THAT(
        shell(R"(timeout 60 cat pipe.txt & "$0" export in.hvt -o pipe.txt; wait)", environment).output,
        HasSubstr("app:tick"));
    prepare("chown 60001 pipe.txt");
  }
  // A descriptor that was given for reading is no leave to write.
  expect_failure(shell(R"("$0" report in.hvt --html /dev/stdin <closed/victim)", kSudo), "cannot write");
  EXPECT_EQ(content("closed/victim"), "precious");
}

TEST_F(Rights, AnOrdinaryUserDistrustsOthersOnlyInFoldersThatAreOpenToAll) {
  prepare(R"(cp "$0" hvtrace; chmod 644 in.hvt; mkdir -m 775 team; chown 60002:60001 team
             for f in t.txt team/t.txt; do printf precious >$f; chmod 666 $f; chown 60002 $f; done)");
  const Words user = in_folder({"setpriv", "--reuid=60001", "--regid=60001", "--clear-groups", "./hvtrace"});
  expect_failure(run(user + Words{"export", "in.hvt", "-o", "t.txt"}), "another user (60002)");
  expect_success(run(user + Words{"export", "in.hvt", "-o", "team/t.txt"}));
}

// Sets a variable of the test's own process for a while.
class Setting {
 public:
  Setting(const char* name, const std::string& value) : name_(name) {
    if (const char* before = std::getenv(name)) before_ = before;
    ::setenv(name, value.c_str(), 1);
  }
  ~Setting() { before_ ? ::setenv(name_, before_->c_str(), 1) : ::unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> before_;
};

TEST_F(Rights, TheCallersRightsAreOneThreadsAndIncludeNoCapability) {
  const Setting user("SUDO_UID", "60001");
  const Setting group("SUDO_GID", "60001");
  const auto status = [](pid_t thread, const char* label) {
    return std::string(
        word_after(read_file("/proc/self/task/" + std::to_string(thread) + "/status").value(), label));
  };
  const std::string capabilities = status(::getpid(), "CapEff:");
  std::thread([&] {
    {
      const CallerRights rights;
      EXPECT_EQ(::geteuid(), 60001U);
      EXPECT_EQ(status(::gettid(), "CapEff:"), "0000000000000000");
      EXPECT_EQ(status(::getpid(), "CapEff:"), capabilities);
    }
    EXPECT_EQ(status(::gettid(), "CapEff:"), capabilities);
    EXPECT_EQ(::getegid(), ::getgid());
  }).join();
}

TEST_F(Rights, RootKeepsNoCacheOrTemporaryFilesWhereAnotherUserRules) {
  // The system's own folder is hidden, from this thread alone.
  SKIP_UNLESS(::unshare(CLONE_NEWNS) == 0 && ::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) == 0,
              "needs a mount namespace");
  ASSERT_EQ(::mount("none", "/var/cache", "tmpfs", 0, "mode=755"), 0);
  prepare("ln -s closed way; chown -h 60001 way; ln -s home mine; mkdir -m 777 open");
  for (const char* place : {"home", "way", "mine", "open"}) {
    const Setting cache("XDG_CACHE_HOME", folder / place);
    const Setting temporary("TMPDIR", folder / place);
    EXPECT_EQ(cache_folder(), "/var/cache/hvtrace") << place;
    EXPECT_THAT(TempFolder().path(), Not(HasSubstr(folder.path())));
    EXPECT_FALSE(exists(std::string(place) + "/hvtrace"));
  }
  const Setting cache("XDG_CACHE_HOME", folder / "closed/cache");
  EXPECT_EQ(cache_folder(), folder / "closed/cache/hvtrace");
  ::umount("/var/cache");
}

}  // namespace
}  // namespace hvtrace::test
