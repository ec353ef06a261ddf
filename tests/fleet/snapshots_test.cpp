// What follows a trigger: the snapshot, its explanation, the user's command, and the removal of old files.
#include <filesystem>

#include "base/command_line.hpp"
#include "base/text.hpp"
#include "file/trace_file.hpp"
#include "fleet/fixture.hpp"
#include "fleet/hogged_guest.hpp"
#include "storage/storage.hpp"
#include "support/service.hpp"

namespace hvtrace::test {
namespace {

// Gives a file to a Storage as a recorder would, 5 ms at a time.
class Replayer final : public Sink {
 public:
  explicit Replayer(Storage& storage) : storage_(storage), out_(storage.sink()) {}

  void write(const SharedBatch& batch) override {
    for (const Definition& definition : batch->definitions) out_.define(definition);
    for (const Event& event : batch->events) {
      for (now_ = std::max(now_, batch->catalog.trace().start); now_ + 5ms < event.time; now_ += 5ms) {
        out_.reach(now_);
        storage_.poll(now_);
      }
      out_.write({&event, 1});
    }
  }
  void flush() override {}
  void finish() override {
    out_.finish();
    storage_.close();
  }

 private:
  Storage& storage_;
  BatchBuilder out_;
  Nanos now_{};
};

class Triggers : public FleetScratch {
 protected:
  // Returns what it said.
  std::string replay(StorageConfig config, const std::string& output = "snap.hvt") {
    std::string said;
    const MessageTap tap([&](const std::string& text) { said += text + "\n"; });
    config.mode = StorageMode::kRing;
    config.snapshot_path = folder / output;
    Fanout nowhere;
    Storage storage({}, config, {}, nowhere);
    Replayer replayer(storage);
    TraceFile(folder / "t.hvt").replay(replayer);
    return said;
  }
  Json why_of(const std::string& snapshot = "snap-0001") {
    return Json::parse(read_file(folder / (snapshot + ".why.json")).value_or("{}"));
  }
};

TEST_F(Triggers, ASnapshotExplainsTheSliceThatFiredItAndNoSlowerOneBefore) {
  Story story(folder / "t.hvt", {});
  story.add_typical_queries(30);
  story.add_query("host_hog", 900ms, "early");
  story.add_query("lock", 100ms, "late");
  story.add_typical_queries(30);
  story.finish();
  replay({.snapshot_on = "dur > 50ms && args.sql == 'late'"});
  const Json why = why_of();
  EXPECT_EQ(why["slowest"][0]["args"]["sql"], "late");
  EXPECT_EQ(why["ranking"], "beyond_typical");
  EXPECT_THAT(why["verdict"].dump(), HasSubstr("holder"));
  EXPECT_THAT(read_file(folder / "snap-0001.why.html").value_or(""), HasSubstr("holder"));
}

TEST_F(Triggers, AVcpuThatWasKeptWaitingNeedsNoSlice) {
  for (const auto& [episode, kind, culprit] :
       {std::tuple("vm_hog", "preempted", "VM web, running encoder"), {"quota", "quota", "cgroup /vms"}}) {
    tell("t.hvt", episode, 80ms);
    output("rm -f snap-*");
    EXPECT_THAT(replay({.snapshot_on = "name == 'vcpu:wait' && machine == 'db' && dur > 50ms", .after = 1s},
                       "snap.pftrace"),
                HasSubstr("on db/vcpu:wait"));
    const Json why = why_of();
    EXPECT_EQ(why["causes"][0]["kind"], kind);
    EXPECT_THAT(why["causes"][0]["culprit"].dump(), HasSubstr(culprit));
    EXPECT_NEAR(why["slowest"][0]["dur"].get<double>(), 80e6, 1e5);
    EXPECT_EQ(replay({.snapshot_on = "name == 'vcpu:wait' && dur > 90ms"}), "");
  }
}

TEST_F(Triggers, NorDoesADiskRequestThatTookTooLong) {
  for (const auto& [episode, culprit] : {std::pair("disk_limit", "vda of db"), {"busy_disk", "fio 301"}}) {
    tell("t.hvt", episode, 200ms);
    output("rm -f snap-*");
    EXPECT_THAT(replay({.snapshot_on = "name == 'block:request' && machine == 'db' && dur > 100ms"}),
                HasSubstr("on db/block:request"));
    EXPECT_EQ(why_of()["causes"][0]["kind"], "disk");
    EXPECT_EQ(why_of()["causes"][0]["culprit"], culprit);
    EXPECT_THAT(Trace(folder / "snap-0001.hvt").find("block:request"), IsEmpty());
  }
}

TEST_F(Triggers, ARequestThatNeverEndsFiresOnceAndOnlyAConditionThatNamesIt) {
  Story story(folder / "t.hvt", {});
  story.stage.block({Stage::kDb, 0}, Stage::kIssue, 8, 8);
  for (int i = 0; i < 30; ++i) {
    story.stage.pass(100ms);
    story.stage.record({Stage::kDb, 0}, Stage::kLocalSend);
  }
  story.finish();
  EXPECT_EQ(replay({.snapshot_on = "dur > 1s"}), "");
  EXPECT_EQ(replay({.snapshot_on = "name == 'block:request' && dur > 1s"}),
            "wrote " + folder / "snap-0001.hvt" + ", on db/block:request, which is still open\n");
  EXPECT_EQ(why_of()["causes"][0]["kind"], "disk");
}

TEST_F(Triggers, WaitsThatAreNotRecordedAreWarnedOf) {
  EXPECT_THAT(
      shell("hvtrace record --standalone --no-kernel -o t.hvt --stop-on 'name == \"vcpu:wait\"' -- true")
          .errors,
      HasSubstr(
          "--stop-on can never fire: 'vcpu:wait' is made of sched:sched_switch, which is not recorded"));
}

TEST_F(Triggers, TheCommandGetsThePathsAsArgumentsAndNoShell) {
  put("my hook", "#!/bin/sh\nprintf '[%s]' \"$@\" >seen; echo 'no route' >&2; exit 3\n");
  const Finished recorded = shell(
      "chmod +x 'my hook' && hvtrace record --standalone --no-kernel -o './-$(touch x).hvt' --snapshot-on "
      "'name == \"app:outer\"' "
      "--on-snapshot '\"./my hook\" ;touch y' -- " +
      built("tests/traced-app") + " kinds");
  EXPECT_EQ(recorded.status, 0);
  const std::string stem = "[" + std::filesystem::canonical(folder.path()).string() + "/./-$(touch x)-0001";
  EXPECT_EQ(read_file(folder / "seen"),
            "[;touch][y]" + stem + ".hvt]" + stem + ".why.json]" + stem + ".why.html]");
  EXPECT_THAT(recorded.errors, HasSubstr("'./my hook' failed with status 3: no route"));
  EXPECT_THAT(list_folder(folder.path()), Not(testing::Contains(testing::AnyOf("x", "y"))));
}

TEST_F(Triggers, TheCommandRunsAsTheSessionsUserUnderSudoToo) {
  SKIP_UNLESS(::geteuid() == 0, "needs root");
  const Service service;
  const std::string place = service.folder().path();
  ASSERT_TRUE(write_file(place + "/hook", "#!/bin/sh\nid -u >\"$1.user\"\n"));
  output("cd " + place + " && chmod 755 hook && cp " + built("bin/hvtrace") + " .");
  const Words start{"start",         "--no-kernel", "--snapshot-on", "name == 'app:outer'",
                    "--on-snapshot", "./hook"};
  const Words as_nobody{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"};
  const Words there{"env", "-C", place};
  ASSERT_EQ(run(there + as_nobody + Words{"./hvtrace"} + start + Words{"own"}, service.environment()).status,
            0);
  ASSERT_EQ(run(there + Words{"SUDO_UID=65534", "SUDO_GID=65534", "./hvtrace"} + start + Words{"sudo"},
                service.environment())
                .status,
            0);
  output("cp " + built("tests/traced-app-static") + " " + place + "/app");
  ASSERT_EQ(run(there + as_nobody + Words{"./app", "kinds"}, service.environment()).status, 0);
  for (const char* session : {"own", "sudo"})
    EXPECT_TRUE(eventually([&] { return read_file(place + "/" + session + "-0001.hvt.user") == "65534\n"; }))
        << session;
  EXPECT_EQ(
      run(there + as_nobody + Words{"./hvtrace", "stop", "--remove", "own"}, service.environment()).status,
      0);
}

TEST_F(Triggers, WrongOptionsAreRefusedBeforeRecording) {
  const std::string record = "hvtrace record --standalone --no-kernel -o t.hvt ";
  EXPECT_THAT(refusal(record + "--mode ring --on-snapshot ./none -- true"), HasSubstr("cannot run './none'"));
  EXPECT_THAT(refusal(record + "--mode ring --on-snapshot '\"open' -- true"),
              HasSubstr("quote that is not closed"));
  EXPECT_THAT(refusal(record + "--mode ring --on-snapshot ' ' -- true"), HasSubstr("give a program"));
  EXPECT_THAT(refusal(record + "--on-snapshot true -- true"), HasSubstr("needs a ring"));
  EXPECT_THAT(refusal(record + "--keep 1MiB -- true"), HasSubstr("add --snapshot-on or --rotate"));
  EXPECT_THAT(refusal(record + "--keep 1MiB --rotate 2MiB -- true"), HasSubstr("less than one file"));
  EXPECT_THAT(list_folder(folder.path()), IsEmpty());
}

using Keep = FleetScratch;

TEST_F(Keep, BoundsRotatedFilesAndLeavesTheNewest) {
  put("t-0900.hvt", "of an earlier recording");
  const std::string app = built("tests/traced-app");
  const Finished recorded = shell(
      "hvtrace record --standalone --no-kernel --buffer 64MiB -o t.hvt -o t.ctf --rotate 100ms --keep 2MiB "
      "-- "
      "sh -c 'for i in $(seq 10); do " +
      app + " noisy 20000; sleep 0.11; done'");
  ASSERT_EQ(recorded.status, 0) << recorded.errors;
  EXPECT_THAT(recorded.errors, HasSubstr("--keep has removed the oldest"));
  EXPECT_EQ(output("cat t-0900.hvt && rm t-0900.hvt"), "of an earlier recording");
  EXPECT_LE(std::stoi(output("find . -type f -exec cat {} + | wc -c")), 2 << 20);
  EXPECT_EQ(output("ls -d *.ctf | sed s/ctf/hvt/"), output("ls *.hvt"));
  EXPECT_THAT(list_folder(folder.path()), Not(testing::Contains("t-0001.hvt")));
  EXPECT_TRUE(Trace(folder / list_folder(folder.path()).back()).complete);
}

TEST_F(Keep, RemovesOnlyTheSessionsOwnSnapshotsAndUsesNoNumberTwice) {
  const Service service;
  const std::string place = service.folder().path();
  ASSERT_TRUE(write_file(place + "/ring-0001.hvt", "of an earlier session"));
  ASSERT_EQ(service
                .hvtrace({"start", "ring", "--no-kernel", "--size", "256KiB", "--keep", "600KiB",
                          "--snapshot-on", "name == 'app:run' && kind == 'end'"})
                .status,
            0);
  for (const char* number : {"0002", "0003", "0004", "0005", "0006"}) {
    ASSERT_EQ(run({built("tests/traced-app"), "noisy", "40000"}, service.environment()).status, 0);
    ASSERT_TRUE(eventually([&] {
      return service.hvtrace({"status"}).output.find(std::string("ring-") + number) != std::string::npos;
    }));
    if (number == std::string("0002"))
      output("echo 'put in its place' >other && mv other " + place + "/ring-0002.hvt");
  }
  ASSERT_EQ(service.hvtrace({"stop", "ring"}).status, 0);
  EXPECT_EQ(output("cd " + place + " && echo ring-*"),
            "ring-0001.hvt ring-0002.hvt ring-0005.hvt ring-0005.why.html ring-0005.why.json ring-0006.hvt "
            "ring-0006.why.html ring-0006.why.json\n");
  EXPECT_EQ(read_file(place + "/ring-0002.hvt"), "put in its place\n");
}

using RealWaits = FleetScratch;

TEST_F(RealWaits, FireTheirTriggersAndAreExplained) {
  NEEDS_KERNEL();
  NEEDS_PROGRAM("qemu-system-x86_64");
  HoggedGuest vm;
  const Service service({"--vm", vm.guest.address("db", true)});
  const auto first_cause = [&](const std::string& session) {
    const std::string stem = service.folder() / session + "-0001.why.";
    EXPECT_TRUE(eventually([&] { return !read_file(stem + "html").value_or("").empty(); }))
        << service.hvtrace({"status"}).output;
    EXPECT_EQ(service.hvtrace({"stop", "--remove", session}).status, 0);
    return Json::parse(read_file(stem + "json").value_or("{}"))["causes"][0];
  };
  vm.limit_disk(2);
  ASSERT_EQ(service
                .hvtrace({"start", "disk", "--snapshot-on",
                          "name == 'block:request' && machine == 'db' && dur > 300ms"})
                .status,
            0);
  ASSERT_TRUE(vm.read_disk());
  const Json disk = first_cause("disk");
  EXPECT_EQ(disk["kind"], "disk");
  EXPECT_EQ(disk["culprit"], "vda of db");

  // A real-time hog leaves the vCPU nothing for as long as it runs, so no other test's programs can pass for
  // it.
  const std::string core = std::to_string(::sched_getcpu());
  output("taskset -apc " + core + " " + std::to_string(raw(vm.guest.qemu.process().pid())) +
         " && cp /bin/sh cruncher");
  vm.guest.shell("sh -c 'while :; do :; done' >/dev/null 2>&1 &");
  ASSERT_EQ(service.hvtrace({"start", "cpu", "--snapshot-on", "name == 'vcpu:wait' && dur > 250ms"}).status,
            0);
  shell("chrt --fifo 2 timeout 0.4 chrt --fifo 1 taskset -c " + core +
        " ./cruncher -c 'while :; do :; done'");
  const Json hog = first_cause("cpu");
  EXPECT_EQ(hog["kind"], "preempted");
  EXPECT_THAT(hog["culprit"].dump(), HasSubstr("cruncher"));
}

}  // namespace
}  // namespace hvtrace::test
