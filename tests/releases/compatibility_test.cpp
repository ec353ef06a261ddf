// The programs of release 1.0 with those of this build, each way round.
#include <bit>
#include <nlohmann/json.hpp>

#include "support/service.hpp"
#include "vm/fixture.hpp"

namespace hvtrace::test {
namespace {

class WithRelease1 : public VmTest {
 protected:
  void SetUp() override {
    ASSERT_NE(released("bin/hvtrace"), "") << "release 1.0 is not built; run .ci/release";
    VmTest::SetUp();
  }

  static std::string output_of(const Words& command, const Words& environment = {}) {
    const Finished finished = run(command, environment);
    EXPECT_EQ(finished.status, 0) << finished.errors;
    return finished.output;
  }
  static Trace open_whole(const std::string& file) {
    Trace trace(file);
    EXPECT_TRUE(trace.complete);
    EXPECT_EQ(trace.inconsistencies(), "");
    return trace;
  }
  Trace record_with(const std::string& hvtrace, const Words& command) const {
    output_of(Words{hvtrace, "record", "--no-kernel", "-e", "app:*", "-e", "mem:*", "-o", path, "--"} +
              command);
    return open_whole(path);
  }
  static void expect_all_written(const Trace& trace) {
    for (const SourceInfo& source : trace.catalog.sources()) {
      const Ledger& ledger = trace.catalog.status(source.id).ledger;
      EXPECT_EQ(ledger.written, ledger.produced) << source.name;
    }
  }
  static void expect_ticks(const Trace& trace, const std::string& machine, size_t count) {
    const auto ticks = trace.find(machine + "/app:tick");
    ASSERT_EQ(ticks.size(), count);
    for (size_t i = 0; i < count; ++i) ASSERT_EQ(ticks[i].numbers.at("i"), static_cast<int64_t>(i));
    expect_all_written(trace);
  }

  // `app` starts a traced-app.
  void expect_program_recorded(const std::string& hvtrace, const Words& app) const {
    expect_ticks(record_with(hvtrace, app + Words{"count", "20000"}), "host", 20'000);
    const Trace trace = record_with(hvtrace, app + Words{"kinds"});
    expect_all_written(trace);
    EXPECT_EQ(trace.find("app:outer", EventKind::kBegin).at(0).flow, 77U);
    EXPECT_EQ(trace.find("app:*", EventKind::kEnd).size(), 2U);
    EXPECT_EQ(trace.find("mem:rss").at(0).numbers.at("value"), 4096);
    const Record values = trace.find("app:values").at(0);
    EXPECT_EQ(values.numbers.at("f"), std::bit_cast<int64_t>(1.5));
    EXPECT_EQ(values.texts.at("bytes"), "\1\xfe");
    EXPECT_EQ(values.texts.at("long"), std::string(4000, 'x'));
  }

  // The guest's demo client and the host's server are this build's. Their requests show that times hold.
  void expect_guest_recorded(const std::string& hvtrace, const std::string& agent) const {
    const TestGuest guest(test_image(folder, {"--file", agent + "=/bin/hvtrace-agent", "--file",
                                              released("tests/traced-app-static") + "=/bin/old-app"}));
    const std::string checksum = output_of({"md5sum", agent}).substr(0, 32);
    ASSERT_THAT(guest.shell("md5sum /proc/$(pidof hvtrace-agent)/exe").output, HasSubstr(checksum));

    // The command ends when the guest's programs have.
    const std::string done = folder / "done";
    Background recording({hvtrace, "record", "-o", path, "--opencl", "--vm", guest.address("g"), "--", "sh",
                          "-c",
                          guest.server(50, 1, 5ms) + " && touch " + folder / "served" + " && until [ -e " +
                              done + " ]; do sleep 0.1; done"});
    ASSERT_TRUE(
        eventually([&] { return read_file(folder / "served") || recording.process().wait(0s); }, 120s));
    EXPECT_EQ(guest.shell("old-app count 1000").status, 0);
    EXPECT_EQ(guest.shell("traced-app kinds").status, 0);
    output_of({"touch", done});
    ASSERT_EQ(recording.process().wait(120s), 0) << recording.output();

    const Trace trace = open_whole(path);
    expect_ticks(trace, "g", 1000);
    EXPECT_EQ(trace.find("g/app:values").size(), 1U);
    const RequestOrder order = check_requests(trace);
    EXPECT_EQ(order.complete, 50U);
    EXPECT_EQ(order.within_bounds, 50U);
    const auto switches = trace.find("g/sched:sched_switch");
    const auto starts_client = [](const Record& record) {
      return record.texts.at("next_comm") == "demo-client";
    };
    EXPECT_GE(std::ranges::count_if(switches, starts_client), 50);
    EXPECT_EQ(trace.status("g/kernel").ending, Ending::kStopped);
  }

  const std::string old_hvtrace = released("bin/hvtrace");
  const std::string new_hvtrace = built("bin/hvtrace");
};

TEST_F(WithRelease1, ItsAgentServesThisHost) {
  expect_guest_recorded(new_hvtrace, released("bin/hvtrace-agent"));
}

TEST_F(WithRelease1, ItsAgentServesSlicesButForStaticProbes) {
  const TestGuest guest(
      test_image(folder, {"--file", released("bin/hvtrace-agent") + "=/bin/hvtrace-agent"}));
  const Finished finished =
      run({new_hvtrace, "record", "-o", path, "-d", "2s", "--vm", guest.address("g"), "--slice",
           "g/query=usdt:/bin/db:start..done", "--slice", "g/switch=kprobe:schedule"});
  ASSERT_EQ(finished.status, 0) << finished.errors;
  EXPECT_THAT(finished.errors, HasSubstr("g: recording without usdt: in --slice"));
  EXPECT_FALSE(open_whole(path).find("g/slice:switch", EventKind::kEnd).empty());
  EXPECT_THAT(run({new_hvtrace, "list", "--vm", guest.address("g"), "/bin/db"}).errors, HasSubstr("too old"));
}

TEST_F(WithRelease1, ThisAgentServesItsHost) {
  expect_guest_recorded(old_hvtrace, built("bin/hvtrace-agent"));
}

TEST_F(WithRelease1, ItsSharedSdkIsRecorded) {
  expect_program_recorded(new_hvtrace, {released("tests/traced-app")});
}

TEST_F(WithRelease1, ItsStaticSdkIsRecorded) {
  expect_program_recorded(new_hvtrace, {released("tests/traced-app-static")});
}

TEST_F(WithRelease1, ItRecordsThisSdk) { expect_program_recorded(old_hvtrace, {built("tests/traced-app")}); }

TEST_F(WithRelease1, AProgramBuiltOnItsHeaderRunsWithThisLibrary) {
  const Words app{"env", "LD_LIBRARY_PATH=" + built("lib"), "LD_BIND_NOW=1", released("tests/traced-app")};
  ASSERT_THAT(output_of({"env", app[1], "ldd", app.back()}), HasSubstr(built("lib/libhvtrace.so.1")));
  expect_program_recorded(new_hvtrace, app);
}

// The demo of an installation that is all this build's, but for the firmware.
TEST_F(WithRelease1, FirmwareBuiltOnItsHeaderIsRead) {
  NEEDS_PROGRAM("qemu-system-riscv32");
  output_of({"cp", "-r", built("bin"), built("lib"), folder.path()});
  output_of({"cp", released("lib/hvtrace/demo-firmware.elf"), folder / "lib/hvtrace/"});
  output_of({folder / "bin/hvtrace", "demo", "--dsp", "-o", path});
  const Trace trace = open_whole(path);
  expect_all_written(trace);
  const auto submitted = trace.find("audio:submit", EventKind::kBegin);
  const auto filtered = trace.find("audio:filter", EventKind::kBegin);
  const auto completed = trace.find("audio:complete");
  for (const auto* stage : {&submitted, &filtered, &completed}) ASSERT_EQ(stage->size(), 200U);
  for (size_t i = 0; i < filtered.size(); ++i) {
    EXPECT_EQ(filtered[i].flow, submitted[i].flow);
    EXPECT_GE(filtered[i].time + filtered[i].error, submitted[i].time - submitted[i].error);
    EXPECT_LE(filtered[i].time - filtered[i].error, completed[i].time + completed[i].error);
  }
}

TEST_F(WithRelease1, EachReadsWhatTheOtherRecorded) {
  for (const std::string& writer : {old_hvtrace, new_hvtrace}) {
    SCOPED_TRACE(writer);
    const std::string app = built("tests/traced-app");
    output_of({writer, "record", "-o", path, "--", "sh", "-c", app + " kinds && " + app + " noisy 100000"});
    const Trace trace = open_whole(path);
    EXPECT_EQ(trace.find("app:tick").size(), 100'000U);
    const auto dump = [&](const std::string& reader) {
      return output_of({reader, "dump", "--format", "jsonl", path});
    };
    const std::string dumped = dump(old_hvtrace);
    EXPECT_GT(std::ranges::count(dumped, '\n'), 100'000);
    EXPECT_TRUE(dumped == dump(new_hvtrace));
  }
}

// Both ends are the release's, so the trace has no slices, no facts and no contexts of wake-ups.
TEST_F(WithRelease1, ItsRecordingIsExplained) {
  NEEDS_KERNEL();
  const std::string actor = built("tests/incident-actor");
  TestGuest guest(test_image(folder, {"--file", released("bin/hvtrace-agent") + "=/bin/hvtrace-agent",
                                      "--file", actor + "=/bin/orders", "--file", actor + "=/bin/indexer"}));
  const std::string core = std::to_string(::sched_getcpu());
  output_of({"taskset", "-apc", core, std::to_string(raw(guest.qemu.process().pid()))});
  output_of({"ln", "-s", actor, folder / "cruncher"});
  ASSERT_EQ(guest.shell("orders repeat spin").status, 0);

  const auto first_cause = [&](const std::function<void()>& plant) {
    start({"--vm", guest.address("g", true), "--probe", "g/in=uprobe:/bin/orders:handle_request", "--probe",
           "g/out=uretprobe:/bin/orders:handle_request"},
          old_hvtrace);
    EXPECT_TRUE(wait_for("g/probe:out", 20)) << recorder->output();
    plant();
    EXPECT_TRUE(wait_for("g/probe:out", Trace(path).find("g/probe:out").size() + 20));
    stop();
    const nlohmann::json answer = nlohmann::json::parse(
        output_of({new_hvtrace, "why", path, "--json", "--slice", "g/request=event:probe:in..probe:out"}));
    EXPECT_THAT(answer.at("caveats").dump(), HasSubstr("as in traces of release 1.0"));
    const nlohmann::json& cause = answer.at("causes").at(0);
    return cause.at("kind").get<std::string>() + " " + cause.at("culprit").get<std::string>();
  };
  const auto hog_the_host = [&] {
    output_of({"taskset", "-c", core, "nice", "-n", "-15", folder / "cruncher", "spin", "1500"});
  };
  EXPECT_THAT(first_cause(hog_the_host), ContainsRegex("^preempted .*cruncher"));
  EXPECT_THAT(first_cause([&] { guest.shell("renice -n -14 -p $$ && exec indexer spin 1500"); }),
              ContainsRegex("^cpu_wait indexer"));
}

TEST_F(WithRelease1, ItReadsAFileWithSamples) {
  SKIP_UNLESS(::geteuid() == 0, "sampling all CPUs needs root");
  output_of({new_hvtrace, "record", "-o", path, "--no-kernel", "--profile", "499", "--", "sh", "-c",
             "i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done"});
  const size_t samples = open_whole(path).find("profile:sample").size();
  EXPECT_GT(samples, 0U);
  const std::string dumped = output_of({old_hvtrace, "dump", "--format", "jsonl", "-e", "profile:*", path});
  EXPECT_EQ(std::ranges::count(dumped, '\n'), samples);
  EXPECT_THAT(dumped, HasSubstr(R"("stack":"#0")"));
}

TEST_F(WithRelease1, ItsAgentGivesNoSamplesAndTheUserIsTold) {
  const TestGuest guest(
      test_image(folder, {"--file", released("bin/hvtrace-agent") + "=/bin/hvtrace-agent"}));
  start({"--vm", guest.address("g"), "--profile", "-d", "500ms"});
  EXPECT_THAT(finish().find("g/profile:*"), IsEmpty());
  EXPECT_THAT(recorder->output(), ContainsRegex("warning: g: [^\n]*--profile"));
}

TEST_F(WithRelease1, ItsClientUsesThisService) {
  const Service service;
  const auto client = [&](const Words& arguments) {
    return output_of(Words{old_hvtrace} + arguments, service.environment());
  };
  const Words app{released("tests/traced-app"), "count", "5000"};

  client(Words{"record", "-e", "app:*", "-o", path, "--"} + app);
  expect_ticks(open_whole(path), "host", 5000);

  client({"start", "kept", "-e", "app:*"});
  EXPECT_THAT(service.hvtrace({"status"}).output, HasSubstr("kept"));
  EXPECT_THAT(client({"status"}), HasSubstr("kept"));
  output_of(app, service.environment());
  const std::string snapshot = folder / "snapshot.hvt";
  EXPECT_TRUE(eventually([&] {
    client({"snapshot", "kept", "-o", snapshot});
    return Trace(snapshot).find("app:tick").size() == 5000;
  }));
  expect_ticks(open_whole(snapshot), "host", 5000);
  client({"stop", "--remove", "kept"});
  EXPECT_THAT(client({"status"}), Not(HasSubstr("kept")));
}

}  // namespace
}  // namespace hvtrace::test
