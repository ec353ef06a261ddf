// The service: sessions side by side, slow readers, restarts, and who may see what.
#include <filesystem>

#include "base/unix_socket.hpp"
#include "integration/service_fixture.hpp"

namespace hvtrace::test {
namespace {

TEST_F(ServiceTest, SessionsSideBySideHaveTheirOwnFiltersClocksAndOutputs) {
  serve();
  succeed({"start", "ticks", "-e", "app:tick", "-o", "ticks.hvt"});
  succeed({"start", "rest", "-e", "app:*", "-e", "mem:*", "-e", "!tick", "--clock", "absolute"});
  EXPECT_THAT(succeed(Words{"record", "-e", "app:tick", "--where", "args.i < 10", "--"} + app("count", 1000)),
              HasSubstr("990 records were filtered"));
  run_app("kinds", 0);
  EXPECT_THAT(succeed({"stop", "ticks"}), HasSubstr("wrote ticks.hvt"));

  EXPECT_EQ(open("trace.hvt").find("app:*").size(), 10U);
  const Trace ticks = open("ticks.hvt");
  EXPECT_EQ(ticks.find("app:*").size(), 1000U);
  EXPECT_THAT(ticks.find("mem:*"), IsEmpty());
  EXPECT_FALSE(ticks.catalog.trace().absolute_clock);
  const Trace rest = snapshot("rest");
  EXPECT_THAT(rest.find("app:tick"), IsEmpty());
  EXPECT_EQ(rest.find("mem:rss").size(), 1U);
  EXPECT_TRUE(rest.catalog.trace().absolute_clock);
  EXPECT_EQ(snapshot("ticks").find("app:*").size(), 1000U);
  for (const char* name : {"ticks.hvt", "trace.hvt", "snapshot.hvt"}) {
    using std::filesystem::perms;
    EXPECT_EQ(std::filesystem::status(path(name)).permissions(), perms::owner_read | perms::owner_write);
  }
  EXPECT_THAT(succeed({"status", "--json"}), ContainsRegex("\"name\": \"ticks\",\\s+\"state\": \"stopped\""));
}

TEST_F(ServiceTest, AStoppedSessionCanBeReadClearedAndStartedAgain) {
  serve();
  succeed({"start", "ring", "--no-kernel"});
  succeed({"start", "file", "--no-kernel", "-o", "f.hvt"});
  run_app("count", 10);
  EXPECT_THAT(succeed({"stop", "ring"}), HasSubstr("keeps its ring"));
  succeed({"stop", "file"});
  EXPECT_THAT(fail({"start", "ring", "-e", "other:*"}), HasSubstr("nobody has read"));
  run_app("count", 1000);
  succeed({"start", "ring"});
  succeed({"start", "file"});
  EXPECT_THAT(fail({"start", "ring"}), HasSubstr("running already"));
  run_app("count", 5);
  succeed({"stop", "file"});
  succeed({"stop", "ring"});
  EXPECT_THAT(succeed({"snapshot", "ring"}), HasSubstr("wrote ring-0001.hvt"));
  EXPECT_THAT(succeed({"snapshot", "ring"}), HasSubstr("wrote ring-0002.hvt"));
  EXPECT_EQ(open("ring-0001.hvt").find("app:tick").size(), 15U);
  EXPECT_EQ(open("f.hvt").find("app:tick").size(), 10U);
  EXPECT_EQ(open("f-0001.hvt").find("app:tick").size(), 5U);

  succeed({"clear", "ring"});
  const Trace cleared = snapshot("ring");
  EXPECT_THAT(cleared.records, IsEmpty());
  EXPECT_EQ(cleared.status("host/traced-app*").ledger.evicted, 10U);
  succeed({"start", "ring", "-e", "mem:*"});
  run_app("kinds", 0);
  EXPECT_EQ(snapshot("ring").find("mem:*").size(), 1U);
  succeed({"stop", "--remove", "ring"});
  EXPECT_THAT(fail({"snapshot", "ring"}), HasSubstr("there is no session 'ring'"));
  EXPECT_FALSE(std::filesystem::exists(path("ring-0003.hvt")));
}

TEST_F(ServiceTest, PatternsAndPidsChangeWithNoGapForWhatStays) {
  serve();
  succeed({"start", "all", "-e", "app:*"});
  succeed({"start", "some", "-e", "none:*"});
  Background first = ticking();
  Background second = ticking();
  const Pid chosen = first.process().pid();
  ASSERT_TRUE(comes_to_hold("all", "app:tick"));
  EXPECT_THAT(snapshot("some").find("app:*"), IsEmpty());
  succeed({"update", "some", "-e", "app:tick", "--pid", std::to_string(raw(chosen))});
  ASSERT_TRUE(comes_to_hold("some", "app:tick", 50));
  for (const Record& tick : snapshot("some").find("app:tick")) ASSERT_EQ(tick.pid, chosen);
  succeed({"update", "some", "--all-pids"});
  EXPECT_TRUE(eventually([&] {
    const auto ticks = snapshot("some").find("app:tick");
    return std::any_of(ticks.begin(), ticks.end(), [&](const Record& tick) { return tick.pid != chosen; });
  }));
  succeed({"stop", "--remove", "some"});

  auto ticks = snapshot("all").find("app:tick");
  std::erase_if(ticks, [&](const Record& tick) { return tick.pid != chosen; });
  EXPECT_TRUE(has_no_gap(ticks));
  EXPECT_THAT(succeed({"list", "app:*"}), HasSubstr("app:tick"));
}

TEST_F(ServiceTest, EachSessionGetsItsOwnPartOfTheKernel) {
  NEEDS_KERNEL();
  serve();
  succeed({"start", "switches", "-e", "sched:sched_switch"});
  succeed({"start", "programs", "--no-kernel", "-e", "*"});
  EXPECT_THAT(fail({"start", "typo", "-e", "sched:sched_swich"}), HasSubstr("sched_switch"));
  EXPECT_THAT(fail({"update", "switches", "-e", "sched:sched_swich"}), HasSubstr("sched_switch"));
  succeed({"record", "-e", "sched:sched_process_exec", "--", "true"});
  const Trace execs = open("trace.hvt");
  EXPECT_THAT(execs.find("sched:sched_process_exec"), Not(IsEmpty()));
  EXPECT_THAT(execs.find("sched:sched_switch"), IsEmpty());
  const Trace switches = snapshot("switches");
  EXPECT_EQ(switches.find("sched:sched_switch").size(), switches.status("host/kernel").ledger.produced);
  EXPECT_GT(switches.status("host/kernel").ledger.produced, 0U);
  EXPECT_EQ(switches.catalog.thread(kHostMachine, Tid{::getpid()})->name, "integration-tes");
  EXPECT_THAT(snapshot("programs").find("sched:*"), IsEmpty());
  EXPECT_THAT(succeed({"status"}), Not(HasSubstr("typo")));
}

TEST_F(ServiceTest, AnEventInAGuestTriggersASnapshotOfAllMachines) {
  guests.emplace(std::vector<GuestConfig>{{"web"}, {"db"}});
  serve(guests->options());
  ASSERT_TRUE(status_shows("db +idle"));
  Background host = ticking();
  succeed({"start", "warm", "--no-kernel"});
  ASSERT_TRUE(comes_to_hold("warm", "app:tick"));
  const std::string trigger = "machine == \"db\" && args.i == " + std::to_string(guests->sent("db") + 3000);
  succeed(
      {"start", "flight", "--no-kernel", "--snapshot-on", trigger, "--stop-on", trigger, "--after", "200ms"});
  succeed({"record", "--no-kernel", "--vm", "w*", "-c", "qemu:///system?socket=" + path("absent"), "-d",
           "200ms"});
  ASSERT_TRUE(status_shows("flight +stopped"));
  EXPECT_THAT(succeed({"stop", "flight"}), HasSubstr("wrote flight-0001.hvt, on db/sim:tick"));
  const Trace flight = open("flight-0001.hvt");
  for (const char* pattern : {"web/sim:tick", "db/sim:tick", "host/app:tick"})
    EXPECT_TRUE(has_no_gap(flight.find(pattern))) << pattern;
  const Trace web = open("trace.hvt");
  EXPECT_TRUE(has_no_gap(web.find("web/sim:tick")));
  EXPECT_EQ(web.catalog.machines().size(), 2U);
  succeed({"stop", "warm"});
  EXPECT_TRUE(status_shows("db +idle"));
  EXPECT_THAT(succeed({"doctor", "--vm", "db", "-c", "qemu:///system?socket=" + path("absent")}),
              ContainsRegex("ok +db: agent"));
  EXPECT_THAT(succeed({"list", "--vm", "db"}), HasSubstr("db/sim\n  sim:tick"));
}

TEST_F(ServiceTest, AGuestStillHasItsAgentJustAfterARecording) {
  guests.emplace(std::vector<GuestConfig>{{"db", Conduct::kSlowToGreet}});
  serve(guests->options());
  succeed({"record", "--no-kernel", "-d", "200ms"});
  EXPECT_THAT(succeed({"status"}), ContainsRegex("db +idle"));
  EXPECT_EQ(succeed({"list", "db/sim:*"}), "db/sim\n  sim:tick\n");

  succeed({"record", "--no-kernel", "-d", "200ms"});
  guests.reset();
  EXPECT_TRUE(status_shows("db +no agent"));
  EXPECT_THAT(succeed({"list", "db/sim:*"}), HasSubstr("no agent answers the service"));
}

TEST_F(ServiceTest, AListOutlastsANewAgentAndALostRequest) {
  guests.emplace(std::vector<GuestConfig>{{"db", Conduct::kLosesLists}});
  serve(guests->options());
  ASSERT_TRUE(status_shows("db +idle"));
  EXPECT_EQ(succeed({"list", "db/sim:*"}), "db/sim\n  sim:tick\n");
}

TEST_F(ServiceTest, ALiveAggregationCoversItsGuests) {
  guests.emplace(std::vector<GuestConfig>{{"web"}, {"db"}});
  serve(guests->options());
  const std::string table =
      succeed({"agg", "--live", "count()", "-e", "sim:*", "--no-kernel", "--by", "machine", "-d", "300ms"});
  for (const std::string name : {"web", "db"})
    EXPECT_THAT(table, ContainsRegex("\n" + name + " +" + format_count(guests->sent(name)) + "\\s"));
}

TEST_F(ServiceTest, AGuestThatASessionBringsIsLetGoAfterIt) {
  guests.emplace(std::vector<GuestConfig>{{"web"}});
  serve();
  for (int turn = 0; turn < 2; ++turn) {
    const uint64_t before = guests->sent("web");
    succeed(Words{"record", "--no-kernel", "-d", "200ms"} + guests->options());
    EXPECT_EQ(open("trace.hvt").find("web/sim:tick").size(), guests->sent("web") - before);
    EXPECT_THAT(succeed({"status"}), Not(HasSubstr("web")));
  }
  EXPECT_THAT(fail({"record", "--vm", "unix:nowhere"}), HasSubstr(path("nowhere")));
  EXPECT_THAT(succeed({"status"}), HasSubstr("no sessions"));
}

TEST_F(ServiceTest, AStalledOrDeadReaderHarmsNoOtherAndItsLossIsCounted) {
  constexpr int kTicks = 1'500'000;
  serve();
  const Words options{"--no-kernel", "--buffer", "64MiB"};
  succeed(Words{"start", "stalled", "-o", "stalled.hvt"} + options);
  succeed(Words{"start", "healthy", "-o", "healthy.hvt"} + options);
  Background doomed({built("bin/hvtrace"), "record", "--no-kernel", "-o", path("doomed.hvt")},
                    service->environment());
  ASSERT_TRUE(status_shows("\\(record\\)"));
  doomed.process().signal(SIGKILL);
  const pid_t stalled = keeper_of("stalled");
  ::kill(stalled, SIGSTOP);
  for (int part = 0; part < 10; ++part) {
    run_app("count", kTicks / 10);
    // An order waits for its keeper to have read everything.
    succeed({"update", "healthy", "-e", "default"});
  }
  succeed({"stop", "healthy"});
  ::kill(stalled, SIGCONT);
  EXPECT_THAT(succeed({"stop", "stalled"}), HasSubstr("were lost"));
  EXPECT_THAT(succeed({"status"}), Not(HasSubstr("(record)")));
  EXPECT_LT(service->memory("VmHWM:"), kMemoryBudget);

  EXPECT_THAT(succeed({"info", "healthy.hvt"}), HasSubstr("1,500,000 produced = 1,500,000 written"));
  EXPECT_THAT(succeed({"info", "stalled.hvt"}),
              ContainsRegex("1,500,000 produced = [0-9,]+ written \\+ [0-9,]+ lost"));
  EXPECT_THAT(succeed({"dump", "stalled.hvt", "-e", "hvtrace:lost"}), HasSubstr("slow output"));
}

TEST_F(ServiceTest, SourcesFindARestartedServiceAndNoRingIsLost) {
  guests.emplace(std::vector<GuestConfig>{{"web"}});
  serve(guests->options());
  Background program = ticking();
  succeed({"start", "before", "--no-kernel"});
  Background recorder({built("bin/hvtrace"), "record", "--no-kernel", "-o", path("cut.hvt")},
                      service->environment());
  ASSERT_TRUE(comes_to_hold("before", "app:tick"));
  ASSERT_TRUE(status_shows("\\(record\\) +running +stream +[0-9]+ +[0-9]+ +[1-9]"));
  EXPECT_THAT(fail({"serve"}), HasSubstr("already listens"));
  EXPECT_EQ(service->end(), 0);
  EXPECT_EQ(recorder.process().wait(60s), 1);
  EXPECT_THAT(recorder.output(), HasSubstr("the service ended the recording"));
  EXPECT_THAT(open("cut.hvt").records, Not(IsEmpty()));
  ASSERT_TRUE(eventually([&] {
    return std::filesystem::exists(path("before-0001.hvt")) && Trace(path("before-0001.hvt")).complete;
  }));
  EXPECT_TRUE(has_no_gap(open("before-0001.hvt").find("app:tick")));
  EXPECT_THAT(fail({"status"}), HasSubstr("no service is running"));

  service->start();
  succeed({"start", "after", "--no-kernel"});
  EXPECT_TRUE(comes_to_hold("after", "app:tick"));
  EXPECT_TRUE(comes_to_hold("after", "web/sim:tick"));
}

TEST_F(ServiceTest, BadRequestsAreRefusedAndChangeNothing) {
  serve();
  EXPECT_THAT(fail({"start", "../x"}, 2), HasSubstr("cannot name a session"));
  EXPECT_THAT(fail({"start", "a", "-e", "|"}, 2), HasSubstr("cannot start with '|'"));
  EXPECT_THAT(fail({"start", "a", "-e", std::string(40'000, 'x')}, 2), HasSubstr("use fewer"));
  EXPECT_THAT(fail({"start", "a", "--where", "dur >"}, 2), HasSubstr("column"));
  EXPECT_THAT(fail({"start", "a", "--mode", "fill"}, 2), HasSubstr("need a file"));
  EXPECT_THAT(fail({"start", "a", "-o", "no/such/folder.hvt"}), HasSubstr("cannot write"));
  EXPECT_THAT(fail({"update", "a"}, 2), HasSubstr("nothing would change"));
  EXPECT_THAT(fail({"stop", "\x1b[2J"}), Not(HasSubstr("\x1b")));
  for (const std::string& junk :
       {std::string("\xff\xff\xff"), std::string(1000, '\x0a'), std::string("\x42\x00", 2)}) {
    for (const char* socket : {"run/control", "run/service.sock"})
      EXPECT_TRUE(send_packet(connect_unix(path(socket), SOCK_SEQPACKET), junk));
  }
  EXPECT_THAT(succeed({"status"}), HasSubstr("no sessions"));
}

TEST_F(ServiceTest, OnlyRootAndTheGroupSeeMoreThanTheirOwnPrograms) {
  SKIP_UNLESS(::geteuid() == 0, "changing users needs root");
  NEEDS_KERNEL();
  guests.emplace(std::vector<GuestConfig>{{"web"}});
  // On Debian, the group daemon is number 1.
  serve(guests->options() + Words{"--group", "daemon"});
  // The checkout may be closed to other users.
  std::filesystem::copy(built("bin/hvtrace"), path("hvtrace"));
  std::filesystem::copy(built("tests/traced-app"), path("app"));
  std::filesystem::copy(built("lib/libhvtrace.so.1"), path("libhvtrace.so.1"));
  const auto as = [&](const std::string& groups, const Words& command) {
    return run(Words{"setpriv", "--reuid=65534", "--regid=65534", groups, "env", "-C", path(""),
                     "LD_LIBRARY_PATH=."} +
                   command,
               service->environment());
  };
  const auto outsider = [&](const Words& arguments) {
    return as("--clear-groups", Words{"./hvtrace"} + arguments);
  };
  Background of_root = ticking();
  succeed({"start", "secret"});
  ASSERT_TRUE(comes_to_hold("secret", "app:tick"));

  const Finished own = outsider({"record", "-o", "own.hvt", "-e", "*", "--", "./app", "count", "7"});
  EXPECT_THAT(own.errors, HasSubstr("only to root and the group daemon"));
  const Trace trace = open("own.hvt");
  EXPECT_EQ(trace.find("app:tick").size(), 7U);
  EXPECT_EQ(trace.catalog.machines().size(), 1U);
  EXPECT_EQ(trace.catalog.sources().size(), 2U);
  for (const ThreadInfo& info : trace.catalog.threads()) EXPECT_EQ(info.thread.name, "app");
  for (const Schema& schema : trace.catalog.schemas())
    EXPECT_THAT(schema.category, testing::AnyOf("app", "hvtrace"));
  for (const Words& more : {Words{"--vm", "web"}, {"-e", "sched:*"}, {"--stack", "sched:*"}})
    EXPECT_THAT(outsider(Words{"start", "mine"} + more).errors, HasSubstr("only to root and the group"));
  EXPECT_THAT(outsider({"snapshot", "secret"}).errors, HasSubstr("there is no session"));
  EXPECT_EQ(outsider({"stop", "secret@0"}).status, 1);
  EXPECT_THAT(outsider({"status"}).output, Not(ContainsRegex("secret|web")));
  EXPECT_THAT(outsider({"list"}).output, IsEmpty());
  EXPECT_EQ(outsider({"start", "secret"}).status, 0);
  EXPECT_THAT(succeed({"status"}), HasSubstr("secret@65534"));
  succeed({"stop", "--remove", "secret@65534"});

  EXPECT_EQ(as("--groups=1", {"./hvtrace", "snapshot", "secret", "-o", "member.hvt"}).status, 0);
  for (const char* pattern : {"sched:*", "web/sim:tick", "app:tick"})
    EXPECT_THAT(open("member.hvt").find(pattern), Not(IsEmpty()));
  for (const Words& more : {Words{"--vm", "unix:" + path("x")}, {"--probe", "kprobe:schedule"}})
    EXPECT_THAT(as("--groups=1", Words{"./hvtrace", "start", "m"} + more).errors,
                HasSubstr("from root alone"));
}

}  // namespace
}  // namespace hvtrace::test
