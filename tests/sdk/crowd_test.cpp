// Many programs, at once or one after another, and what a trace says of those that were turned away.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <functional>

#include "base/unix_socket.hpp"
#include "integration/service_fixture.hpp"

namespace hvtrace::test {
namespace {

Words crowd(const std::string& scene, int count) {
  return {built("tests/sdk-crowd"), scene, std::to_string(count)};
}

ptrdiff_t lines_in(const std::string& text) { return std::ranges::count(text, '\n'); }

uint64_t produced_in(const Trace& trace) {
  uint64_t produced = 0;
  for (const SourceInfo& source : trace.catalog.sources())
    produced += trace.catalog.status(source.id).ledger.produced;
  return produced;
}

// Every way in which a trace tells of a refusal.
void expect_refusal(const std::string& path, const std::string& cause) {
  const Trace trace(path);
  EXPECT_EQ(trace.inconsistencies(), "");
  const std::vector<Record> markers = trace.find("hvtrace:detach");
  const auto tells = [&](const Record& marker) {
    return marker.source == "turned away: " + cause &&
           marker.texts.at("cause").find(" turned away: ") != std::string::npos;
  };
  EXPECT_TRUE(std::ranges::any_of(markers, tells));
  const std::string info = run_hvtrace({"info", path}).output;
  EXPECT_THAT(info, HasSubstr("an unknown number produced"));
  EXPECT_THAT(info, HasSubstr("programs were turned away"));
  EXPECT_THAT(run_hvtrace({"info", "--json", path}).output,
              ContainsRegex("turned away: " + cause + "\",\n +\"pid\": null,\n +\"produced\": null"));
}

// Programs that stay until this object goes.
class LivePrograms {
 public:
  LivePrograms(int count, const Words& environment) {
    ::mkfifo((folder_ / "gate").c_str(), 0600);
    gate_.reset(::open((folder_ / "gate").c_str(), O_RDWR | O_CLOEXEC));
    programs_.emplace(Words{"sh", "-c", R"(exec "$@" <"$0")", folder_ / "gate"} + crowd("live", count),
                      environment);
    EXPECT_TRUE(eventually([this] { return programs_->output() == "started\n"; }));
  }
  LivePrograms(const LivePrograms&) = delete;
  ~LivePrograms() {
    gate_.reset();
    EXPECT_EQ(programs_->process().wait(60s), 0);
  }

 private:
  TempFolder folder_;
  Fd gate_;
  std::optional<Background> programs_;
};

class Crowd : public testing::Test {
 protected:
  // Returns all that it printed.
  std::string record(const Words& prefix, const Words& options, const Words& command) const {
    const Finished finished =
        run(prefix + Words{built("bin/hvtrace"), "record", "--standalone", "--no-kernel", "-o", trace_path} +
            options + Words{"--"} + command);
    EXPECT_EQ(finished.status, 0) << finished.errors;
    return finished.output + finished.errors;
  }

  TempFolder folder;
  std::string trace_path = folder / "t.hvt";
};

TEST_F(Crowd, ThirteenHundredLiveProgramsAreAllRecordedUnderALowSoftLimit) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  SKIP_UNLESS(limit.rlim_max >= 4096, "the hard limit on descriptors is below 4,096");
  const Words tells_limit{"sh", "-c", R"(echo limit `ulimit -Sn`; exec "$@" </dev/null)", "sh"};
  const std::string said = record({"prlimit", "--nofile=256:"}, {}, tells_limit + crowd("patient", 1300));
  EXPECT_THAT(said, HasSubstr("limit 256\n"));
  EXPECT_THAT(said, ContainsRegex("sdk-crowd ×1,300 +3,900 +0 "));
  EXPECT_LT(lines_in(said), 30);
  const Trace trace(trace_path);
  EXPECT_EQ(trace.inconsistencies(), "");
  EXPECT_EQ(trace.find("app:tick").size(), 1300U);

  const std::string json = run_hvtrace({"info", "--json", trace_path}).output;
  EXPECT_EQ(std::ranges::count(split(json, "\n"), "      \"name\": \"sdk-crowd\","), 1300);
  EXPECT_TRUE(json.ends_with("\n    }\n  ]\n}\n"));
}

TEST_F(Crowd, ThoseWithNoDescriptorAreMarked) {
  const std::string said = record({"prlimit", "--nofile=64"}, {},
                                  Words{"sh", "-c", R"("$@" </dev/null)", "sh"} + crowd("live", 60));
  EXPECT_THAT(said, ContainsRegex("programs were turned away.*ulimit -n"));
  expect_refusal(trace_path, "no descriptors");
  EXPECT_GE(Trace(trace_path).find("app:tick").size(), 5U);
}

TEST_F(Crowd, OneThatCannotMakeItsBuffersIsMarked) {
  record({}, {}, Words{"prlimit", "--fsize=1000000"} + crowd("passing", 1));
  expect_refusal(trace_path, "no buffers");
}

TEST_F(Crowd, TheSummaryOfManyNamesIsShort) {
  const char* script = R"(for i in $(seq 40); do ln -s "$1" "$0/name$i"; "$0/name$i" passing 1; done)";
  const std::string said = record({}, {}, {"sh", "-c", script, folder.path(), built("tests/sdk-crowd")});
  EXPECT_LT(lines_in(said), 30);
  EXPECT_THAT(said, ContainsRegex("18 others +36 "));
}

// The second batch starts once the first has left some files behind, so later files need nothing of it.
TEST_F(Crowd, ARotatedFileDefinesOnlyWhatItNeedsAndKeepsTheSums) {
  const char* script = R"sh(
      "$1" passing 200
      goal=$(($(ls "$0" | wc -l) + 4))
      while [ "$(ls "$0" | wc -l)" -lt $goal ]; do "$2" count 1; sleep 0.1; done
      "$1" passing 3)sh";
  record({}, {"--rotate", "200ms"},
         {"sh", "-c", script, folder.path(), built("tests/sdk-crowd"), built("tests/traced-app")});
  size_t ticks = 0;
  uint64_t records = 0;
  Trace part;
  for (const std::string& name : list_folder(folder.path())) {
    part = Trace(folder / name);
    EXPECT_EQ(part.inconsistencies(), "") << name;
    for (const Record& tick : part.find("app:tick")) {
      ticks += tick.source == "sdk-crowd" ? 1U : 0U;
      records += tick.source == "sdk-crowd" ? 0U : 1U;
      EXPECT_EQ(raw(tick.pid), raw(tick.tid)) << name;
    }
  }
  EXPECT_EQ(ticks, 203U);
  EXPECT_LT(part.catalog.sources().size(), 30U);
  EXPECT_LT(part.catalog.threads().size(), 30U);
  EXPECT_LE(part.find("app:life", EventKind::kBegin).size(), 3U);
  EXPECT_EQ(produced_in(part), records + 203 * 3 - 21);
  EXPECT_GE(part.status("host/earlier programs").ledger.evicted, 200U * 3 - 20);
}

class CrowdInService : public ServiceTest {
 protected:
  // A script that runs hvtrace with this hard limit on descriptors.
  std::string with_descriptors(int limit) const {
    std::string wrapper = scripts_ / "hvtrace";
    const Fd file{::open(wrapper.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0700)};
    write_all(file.get(), "#!/bin/sh\nulimit -n " + std::to_string(limit) + "\nexec '" +
                              built("bin/hvtrace") + "' \"$@\"\n");
    return wrapper;
  }
  void while_stopped(const std::function<void()>& action) {
    service->program().process().signal(SIGSTOP);
    const std::string status = "/proc/" + std::to_string(raw(service->program().process().pid())) + "/status";
    EXPECT_TRUE(eventually([&] { return word_after(read_file(status).value(), "State:") == "T"; }));
    action();
    service->program().process().signal(SIGCONT);
  }

 private:
  TempFolder scripts_;
};

TEST_F(CrowdInService, EachLaterSessionIsServedAndToldOfThoseThatAreTurnedAway) {
  service.emplace(Words{}, with_descriptors(128));
  const LivePrograms programs(80, service->environment());
  succeed({"start", "first", "--no-kernel", "-o", "first.hvt"});
  EXPECT_THAT(succeed({"record", "--no-kernel", "-d", "10ms", "-o", "second.hvt"}),
              HasSubstr("programs were turned away"));
  expect_refusal(path("second.hvt"), "no descriptors");
  succeed({"stop", "first"});
  expect_refusal(path("first.hvt"), "no descriptors");
}

TEST_F(CrowdInService, OneThatCameAndWentWithNoAnswerIsMarkedInThatSessionAlone) {
  serve();
  succeed({"start", "first", "--no-kernel", "-o", "first.hvt"});
  while_stopped([this] { EXPECT_EQ(run(crowd("passing", 1), service->environment()).status, 0); });
  succeed({"stop", "first"});
  expect_refusal(path("first.hvt"), "no answer");
  EXPECT_THAT(succeed({"record", "--no-kernel", "-d", "10ms"}), Not(HasSubstr("turned away")));
}

TEST_F(CrowdInService, AFullQueueOfConnectionsIsMarked) {
  serve();
  succeed({"start", "first", "--no-kernel", "-o", "first.hvt"});
  while_stopped([this] {
    // A connection keeps its place when it is closed.
    while (connect_unix(path("run/service.sock"), SOCK_SEQPACKET)) {
    }
    EXPECT_EQ(errno, EAGAIN);
    EXPECT_EQ(run(crowd("passing", 1), service->environment()).status, 0);
  });
  succeed({"stop", "first"});
  expect_refusal(path("first.hvt"), "no answer");
}

TEST_F(CrowdInService, ASnapshotDefinesOnlyTheProgramsInItsRing) {
  serve();
  succeed({"start", "ring", "--no-kernel", "--mode", "ring"});
  EXPECT_EQ(run(crowd("passing", 100), service->environment()).status, 0);
  ASSERT_TRUE(comes_to_hold("ring", "app:tick", 100));
  const Trace whole = snapshot("ring");
  for (const Record& tick : whole.find("app:tick")) EXPECT_EQ(raw(tick.pid), raw(tick.tid));
  succeed({"clear", "ring"});
  EXPECT_EQ(run(crowd("passing", 2), service->environment()).status, 0);
  ASSERT_TRUE(comes_to_hold("ring", "app:tick", 2));
  const Trace later = snapshot("ring");
  EXPECT_LT(later.catalog.sources().size(), 10U);
  EXPECT_EQ(produced_in(later), 102U * 3 - 11);
}

}  // namespace
}  // namespace hvtrace::test
