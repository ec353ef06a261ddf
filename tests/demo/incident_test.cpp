// `hvtrace demo --incident`: what is planted is what `why` names first.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "base/installation.hpp"
#include "demo/qemu_guest.hpp"
#include "support/needs.hpp"
#include "support/trace.hpp"

namespace hvtrace::test {
namespace {

using testing::HasSubstr;

class DemoIncidents : public testing::Test {
 protected:
  void SetUp() override {
    NEEDS_PROGRAM("qemu-system-x86_64");
    NEEDS_PROGRAM("busybox");
  }

  // A copy of hvtrace, of its parts and of its guest's kernel, for a user with no rights.
  Words as_nobody() const {
    const GuestImage fills_the_cache(folder / "image", {});
    const Finished copied = run({"sh", "-ec", R"(cd "$0"; mkdir -p .cache/hvtrace; cp -a "$1/bin" "$1/lib" .
                            cp -a "$2/linux-image-cloud-amd64" .cache/hvtrace; chown -R 65534 .)",
                                 folder.path(), built(""), cache_folder()});
    EXPECT_EQ(copied.status, 0) << copied.errors;
    return {"setpriv",
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups",
            "--reset-env",
            "env",
            "HOME=" + folder.path(),
            "LD_LIBRARY_PATH=" + folder / "lib",
            folder / "bin/hvtrace"};
  }

  // Other work on the machine would be a true cause, so where it may, the demo outranks that: within its
  // session, and as a session. The host's hogs have sessions of their own, and must not be outranked.
  static Words with_priority(const std::string& incident) {
    const Words nicer{"nice", "-n", "-15"};
    if (incident == "host-hog") return nicer;
    return Words{"setsid", "--wait", "sh", "-c", R"(echo -15 >/proc/self/autogroup; exec "$@")", "sh"} +
           nicer;
  }

  // Three of the requests are struck.
  void plant(const std::string& incident, const Words& hvtrace = {built("bin/hvtrace")}) {
    demo = run(with_priority(incident) + hvtrace +
               Words{"demo", "--incident", incident, "--requests", "100", "-o", folder / "demo.hvt"});
    ASSERT_EQ(demo.status, 0) << demo.errors;
    const Finished why = run_hvtrace({"why", folder / "demo.hvt", "--of", "demo:request", "--json"});
    ASSERT_EQ(why.status, 0) << why.errors;
    answer = nlohmann::json::parse(why.output);
    EXPECT_THAT(demo.output, HasSubstr(answer.at("verdict").get<std::string>()));
  }

  void expect_first(const std::string& kind, const std::string& culprit) const {
    const nlohmann::json& first = answer.at("causes").at(0);
    EXPECT_EQ(first.at("kind"), kind) << demo.output;
    EXPECT_THAT(first.at("culprit").get<std::string>(), HasSubstr(culprit)) << demo.output;
  }

  TempFolder folder;
  Finished demo;
  nlohmann::json answer;
};

TEST_F(DemoIncidents, DiskLimit) {
  plant("disk-limit");
  expect_first("disk", "vda");
  EXPECT_THAT(demo.output, HasSubstr("10 requests a second"));
}

TEST_F(DemoIncidents, HostHog) {
  NEEDS_KERNEL();
  plant("host-hog");
  expect_first("preempted", "transcode");
}

TEST_F(DemoIncidents, WithoutRootTheHostsHogIsNotGuessed) {
  plant("host-hog", ::geteuid() == 0 ? as_nobody() : Words{built("bin/hvtrace")});
  SKIP_UNLESS(Trace(folder / "demo.hvt").find("host/sched:*").empty(),
              "this user may trace the host's kernel");
  EXPECT_THAT(demo.errors, HasSubstr("the host's kernel was not traced"));
  EXPECT_THAT(answer.at("causes").dump(), testing::Not(HasSubstr("preempted")));
  EXPECT_THAT(answer.at("caveats").dump(), HasSubstr("host"));
}

TEST_F(DemoIncidents, Lock) {
  plant("lock");
  expect_first("timer", "backup");
}

TEST_F(DemoIncidents, GuestHog) {
  plant("guest-hog");
  expect_first("cpu_wait", "compactor");
}

TEST_F(DemoIncidents, Reclaim) {
  plant("reclaim");
  expect_first("memory", "demo");
}

TEST_F(DemoIncidents, Pause) {
  plant("pause");
  expect_first("paused", "demo");
}

TEST_F(DemoIncidents, SlowFunction) {
  plant("slow-function");
  expect_first("running", "demo-client");
  EXPECT_THAT(answer.at("verdict").get<std::string>(), HasSubstr("rebuild_index"));
}

TEST_F(DemoIncidents, SlowKernel) {
  plant("slow-kernel");
  expect_first("device", "denoise");
}

TEST(DemoUsage, RefusesAnIncidentThatCannotStrike) {
  for (const auto& [words, complaint] : std::vector<std::pair<Words, std::string>>{
           {{"--incident", "flood"}, "disk-limit"},
           {{"--incident", "lock", "--dsp"}, "needs the guest"},
           {{"--incident", "lock", "--requests", "9"}, "give --requests 10 or more"}}) {
    const Finished demo = run_hvtrace(Words{"demo"} + words);
    EXPECT_EQ(demo.status, 2);
    EXPECT_THAT(demo.errors, HasSubstr(complaint));
  }
}

}  // namespace
}  // namespace hvtrace::test
