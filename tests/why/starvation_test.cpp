// Why a device stood idle, on traces whose truth is known.
#include <gmock/gmock.h>

#include "base/files.hpp"
#include "why/explain.hpp"
#include "why/print.hpp"
#include "why/story.hpp"

namespace hvtrace::test {
namespace {

using testing::HasSubstr;

class Starvation : public testing::Test {
 protected:
  // The server gives its device a command in each millisecond, which takes 700 µs.
  void feed(Story& story, int commands) {
    for (int i = 0; i < commands; ++i) {
      story.stage.record_of_server(Stage::kEnqueue, {++flows});
      story.stage.record_on_device(Stage::kKernel, {700us + 0ns, 0ns, flows});
      story.play(Story::episode("runs"), 1ms);
    }
  }

  why::Explanation explain_after(const std::function<void(Story&)>& interruption,
                                 const StageOptions& options = {}) {
    Story story(path, options);
    feed(story, 30);
    interruption(story);
    feed(story, 30);
    story.finish();
    TraceFile file(path);
    return why::explain(why::Trace(file), {.patterns = {"device:idle"}});
  }

  TempFolder folder;
  std::string path = folder / "t.hvt";
  uint64_t flows = 1000;
};

TEST_F(Starvation, WhateverHoldsTheFeederUpIsNamedFirstWithItsTime) {
  std::mt19937_64 random(13);
  for (const Story::Episode& episode : Story::episodes()) {
    if (episode.kind == why::Kind::kDevice) continue;
    SCOPED_TRACE(episode.name);
    const Nanos skew{random() % static_cast<uint64_t>(Story::kLongestSkew.count())};
    const why::Explanation answer =
        explain_after([&](Story& story) { story.play(episode, 100ms); }, {Story::kLongestSkew, skew});
    ASSERT_FALSE(answer.causes.empty());
    EXPECT_EQ(name_of(answer.causes[0].kind), name_of(episode.kind)) << to_text(answer);
    EXPECT_EQ(answer.causes[0].culprit, episode.culprit);
    EXPECT_LT(abs(answer.causes[0].time - 100ms), 1500us) << to_text(answer);
    ASSERT_EQ(answer.devices.size(), 1U);
    ASSERT_EQ(answer.devices[0].gaps.size(), 1U);
    EXPECT_EQ(answer.devices[0].gaps[0].cause.culprit, episode.culprit);
    EXPECT_EQ(answer.devices[0].gaps[0].feeder.name, "server");
    EXPECT_EQ(answer.devices[0].busy, 60 * 700us);
  }
}

TEST_F(Starvation, TheVerdictNamesTheVcpuAndWhoTookIt) {
  const why::Explanation answer =
      explain_after([](Story& story) { story.play(Story::episode("vm_hog"), 100ms); });
  EXPECT_EQ(
      answer.verdict,
      "A starved device: gpu stood idle because vCPU 0 of db was preempted by VM web, running encoder.");
  EXPECT_THAT(to_text(answer), HasSubstr("gpu on db: 60 commands, busy 26% of 160 ms"));
}

TEST_F(Starvation, AFeederThatHasSubmittedIsNotBlamed) {
  const why::Explanation answer = explain_after([&](Story& story) {
    story.stage.record_of_server(Stage::kEnqueue, {++flows});
    story.play(Story::episode("host_hog"), 100ms);
    story.stage.record_on_device(Stage::kKernel, {1us + 0ns, 0ns, flows});
  });
  EXPECT_EQ(answer.causes.at(0).culprit, "its next command") << to_text(answer);
  EXPECT_THAT(to_text(answer), testing::Not(HasSubstr("burner")));
}

TEST_F(Starvation, ADeviceThatLostCommandsMayNotHaveBeenIdle) {
  const why::Explanation answer = explain_after([](Story& story) {
    story.play(Story::episode("host_hog"), 100ms);
    story.stage.record_on_device(Stage::kLost, {1, "buffer full"});
  });
  EXPECT_TRUE(answer.devices.at(0).gaps.empty());
  EXPECT_THAT(to_text(answer), testing::Not(HasSubstr("burner")));
}

}  // namespace
}  // namespace hvtrace::test
