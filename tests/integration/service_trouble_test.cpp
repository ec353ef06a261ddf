// What commands do when the service or a keeper is stopped, or a session has failed.
#include <csignal>
#include <filesystem>
#include <list>

#include "base/unix_socket.hpp"
#include "integration/service_fixture.hpp"
#include "recorder/recording.hpp"
#include "service/client.hpp"

namespace hvtrace::test {
namespace {

class ServiceTrouble : public ServiceTest {
 protected:
  // Holds a process until the test ends, at the latest.
  class Stopped {
   public:
    explicit Stopped(Pid process) : process_(process) {
      ::kill(raw(process), SIGSTOP);
      EXPECT_TRUE(eventually([&] { return hvtrace::service::is_stopped(process); }));
    }
    ~Stopped() { ::kill(raw(process_), SIGCONT); }

    std::string complaint(const std::string& who) const {
      const std::string number = std::to_string(raw(process_));
      return who + " (process " + number + ") is stopped; continue it with `kill -CONT " + number + "`";
    }

   private:
    Pid process_;
  };

  Pid server() { return service->program().process().pid(); }
  Background& launch(const Words& arguments) {
    return commands.emplace_back(Words{"env", "-C", path(""), built("bin/hvtrace")} + arguments,
                                 service->environment());
  }
  void expect_all_to_fail_with(const std::string& text) {
    for (Background& command : commands) {
      EXPECT_EQ(command.process().wait(60s), 1) << command.output();
      EXPECT_THAT(command.output(), HasSubstr(text));
    }
  }
  // Its file is a device with no room.
  void start_failing(const std::string& name) {
    std::filesystem::create_symlink("/dev/full", path(name + ".txt"));
    succeed({"start", name, "--no-kernel", "-o", name + ".txt", "-o", name + ".hvt"});
    run_app("count", 1000);
    ASSERT_TRUE(status_shows(name + " +stopped.*error: .*No space left"));
  }

  std::list<Background> commands;
};

TEST_F(ServiceTrouble, EveryCommandGivesUpOnAStoppedService) {
  serve();
  Background program = ticking();
  Background& recorder = launch({"record", "--no-kernel", "-o", "cut.hvt"});
  ASSERT_TRUE(status_shows("\\(record\\) +running +stream +[0-9]+ +[0-9]+ +[1-9]"));
  const Stopped stopped(server());
  recorder.process().signal(SIGINT);
  for (const Words& arguments : std::vector<Words>{{"status"},
                                                   {"list"},
                                                   {"start", "a"},
                                                   {"stop", "a"},
                                                   {"snapshot", "a"},
                                                   {"clear", "a"},
                                                   {"update", "a", "-e", "*"},
                                                   {"record", "-o", "never.hvt"}})
    launch(arguments);
  Background doctor({built("bin/hvtrace"), "doctor", "-c", "test:///default"}, service->environment());
  expect_all_to_fail_with(stopped.complaint("the service"));
  EXPECT_EQ(doctor.process().wait(60s), 1);
  EXPECT_THAT(doctor.output(), ContainsRegex("FAULT +service +the service \\(process [0-9]+\\) is stopped"));

  const Trace cut(path("cut.hvt"));
  EXPECT_TRUE(has_no_gap(cut.find("app:tick")));
  EXPECT_EQ(cut.status("host/traced-app*").ending, Ending::kRunning) << "its count cannot be known";
  EXPECT_FALSE(std::filesystem::exists(path("never.hvt")));
}

TEST_F(ServiceTrouble, AServiceWhoseQueueIsFullIsNotTakenForAbsent) {
  serve();
  const Stopped stopped(server());
  while (connect_unix(path("run/control"), SOCK_SEQPACKET)) {
  }
  ASSERT_EQ(errno, EAGAIN);
  launch({"status"});
  launch({"record", "--no-kernel", "-d", "1ms"});
  expect_all_to_fail_with(stopped.complaint("the service"));
}

TEST_F(ServiceTrouble, ARecordingGivesUpInItsMiddleAndKeepsWhatCame) {
  using namespace hvtrace::service;
  serve();
  Background program = ticking();
  EventLoop loop;
  const auto connection = std::make_shared<Connection>(
      loop, connect_unix(path("run/control"), SOCK_SEQPACKET), ClientLimits{.stopped_while_recording = 1ns});
  hvtrace::Recording recording(loop, {{path("cut.hvt")}, {{.kernel = false}}});
  loop.run(recording.start(std::make_unique<Subscription>(loop, connection, "", recording.config())));
  ASSERT_TRUE(status_shows("\\(record\\) +running +stream +[0-9]+ +[0-9]+ +[1-9]"));
  const Stopped stopped(server());
  ASSERT_TRUE(loop.run_until([&] { return recording.should_stop(); }, 60s));
  loop.run(recording.stop());
  loop.run(recording.close());
  EXPECT_EQ(connection->complaint, stopped.complaint("the service"));
  EXPECT_TRUE(has_no_gap(Trace(path("cut.hvt")).find("app:tick")));
}

TEST_F(ServiceTrouble, OrdersGiveUpOnAStoppedKeeperWhichLosesNothing) {
  serve();
  succeed({"start", "ring", "--no-kernel"});
  run_app("count", 10);
  succeed({"stop", "ring"});
  {
    const Stopped stopped(Pid{keeper_of("ring")});
    launch({"stop", "ring"});
    launch({"snapshot", "ring"});
    expect_all_to_fail_with(stopped.complaint("the keeper of 'ring'"));
    EXPECT_THAT(succeed({"status"}), HasSubstr(stopped.complaint("its reader")));
  }
  // The snapshot that nobody took does not count as a reading.
  ASSERT_TRUE(status_shows("a snapshot was not finished"));
  EXPECT_THAT(fail({"start", "ring", "-e", "other:*"}), HasSubstr("nobody has read"));
  EXPECT_EQ(snapshot("ring").find("app:tick").size(), 10U);
}

TEST_F(ServiceTrouble, AKeeperThatIsEndedDoesNotWaitForAStoppedService) {
  serve();
  succeed({"start", "ring", "--no-kernel"});
  run_app("count", 10);
  ASSERT_TRUE(comes_to_hold("ring", "app:tick", 10));
  const pid_t keeper = keeper_of("ring");
  const Stopped stopped(server());
  ::kill(keeper, SIGTERM);
  ASSERT_TRUE(eventually(
      [&] { return read_file("/proc/" + std::to_string(keeper) + "/cmdline").value_or("").empty(); }));
  EXPECT_EQ(Trace(path("ring-0001.hvt")).find("app:tick").size(), 10U);
}

TEST_F(ServiceTrouble, TheServiceEndsWithAStoppedKeeperWhichThenFinishesItsFile) {
  serve();
  succeed({"start", "file", "--no-kernel", "-o", "file.hvt"});
  run_app("count", 10);
  const pid_t keeper = keeper_of("file");
  {
    const Stopped stopped(Pid{keeper});
    EXPECT_EQ(service->end(), 0);
  }
  ASSERT_TRUE(eventually(
      [&] { return read_file("/proc/" + std::to_string(keeper) + "/cmdline").value_or("").empty(); }));
  EXPECT_EQ(open("file.hvt").find("app:tick").size(), 10U);
}

TEST_F(ServiceTrouble, NoCommandHidesASessionsError) {
  serve();
  start_failing("a");
  EXPECT_THAT(succeed({"status", "--json"}), ContainsRegex("\"error\": \".*No space left"));
  EXPECT_THAT(succeed({"snapshot", "a"}), HasSubstr("No space left"));
  EXPECT_THAT(fail({"stop", "a"}), HasSubstr("No space left"));
  EXPECT_THAT(fail({"stop", "--remove", "a"}), HasSubstr("No space left"));
  EXPECT_THAT(succeed({"status"}), HasSubstr("no sessions"));

  start_failing("b");
  EXPECT_THAT(succeed({"start", "b", "--no-kernel"}), HasSubstr("No space left"));

  start_failing("c");
  ::kill(keeper_of("c"), SIGTERM);
  EXPECT_TRUE(eventually([&] {
    return service->program().output().find("'c' has ended, after this error") != std::string::npos;
  }));
}

TEST_F(ServiceTrouble, AGuestThatNeverJoinsFailsTheStartAndTheStopButNotTheSession) {
  guests.emplace(std::vector<GuestConfig>{{"sick", Conduct::kNeverStarts}});
  serve();
  Background& start = launch(Words{"start", "a", "--no-kernel", "-o", "a.hvt"} + guests->options());
  ASSERT_TRUE(status_shows("\na +running"));
  run_app("count", 10);
  EXPECT_EQ(start.process().wait(0ns), std::nullopt) << start.output();
  EXPECT_THAT(fail({"stop", "a"}), HasSubstr("sick never joined"));
  expect_all_to_fail_with("sick never joined");
  EXPECT_EQ(open("a.hvt").find("app:tick").size(), 10U);
}

TEST_F(ServiceTrouble, AGuestThatRefusesFailsEachStartWhileTheSessionRuns) {
  guests.emplace(std::vector<GuestConfig>{{"sick", Conduct::kRefuses}});
  serve();
  EXPECT_THAT(fail(Words{"start", "a", "--no-kernel"} + guests->options()),
              HasSubstr("the session runs without it"));
  EXPECT_THAT(fail({"stop", "a"}), HasSubstr("sick never joined"));
  EXPECT_THAT(fail({"start", "a"}), HasSubstr("the session runs without it"));
  run_app("count", 10);
  EXPECT_TRUE(comes_to_hold("a", "app:tick", 10));
  EXPECT_THAT(fail({"stop", "--remove", "a"}), HasSubstr("sick never joined"));
}

TEST_F(ServiceTrouble, DoctorSaysOnlyWhatItHasChecked) {
  guests.emplace(std::vector<GuestConfig>{{"db"}});
  serve();
  const Fd agentless = listen_unix(path("agentless"), SOCK_STREAM);
  const Finished doctor =
      service->hvtrace(Words{"doctor", "-c", "test:///default", "--vm", "mute=unix:" + path("agentless"),
                             "--vm", "none=unix:" + path("none")} +
                       guests->options());
  EXPECT_EQ(doctor.status, 1);
  EXPECT_THAT(doctor.output,
              ContainsRegex("FAULT +mute: agent.*FAULT +none: channel.*ok +db: agent.*db: clock"));
  // The simulated guest lists no kernel.
  EXPECT_THAT(doctor.output, Not(ContainsRegex("mute: clock|ok +none|db: tracefs")));
}

}  // namespace
}  // namespace hvtrace::test
