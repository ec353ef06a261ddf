// The Vulkan layer under the real loader, on lavapipe, and with Khronos's validation below it.
#include <filesystem>
#include <set>

#include "base/text.hpp"
#include "gpu/traced.hpp"
#include "gpu/vulkan_programs.hpp"
#include "support/requests.hpp"

namespace hvtrace::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::Pair;

constexpr const char* kSystemLayers = "/usr/share/vulkan/explicit_layer.d";

Words vulkan_app(const Words& arguments) { return Words{built("tests/vulkan-app")} + arguments; }

// With validation below hvtrace's layer, and below that the odd GPU if it is to be odd.
Words validated(const std::string& odd = "") {
  const std::string odd_layer = odd.empty() ? "" : ":VK_LAYER_TEST_odd_gpu";
  return on_lavapipe() + Words{"VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation" + odd_layer, "ODD_GPU=" + odd,
                               std::string("VK_ADD_LAYER_PATH=") + kSystemLayers + ":" +
                                   built("tests/layers/VK_LAYER_TEST_odd_gpu")};
}

// The kinds of complaint that validation has printed.
std::set<std::string> complaints_in(const Finished& finished) {
  std::set<std::string> kinds;
  const std::string all = finished.output + finished.errors;
  for (size_t at = all.find("Validation "); at != std::string::npos; at = all.find("Validation ", at + 1))
    kinds.insert(all.substr(at, all.find(']', at) - at));
  return kinds;
}

class Vulkan : public testing::Test {
 protected:
  void SetUp() override {
    NEEDS(read_file(kLavapipe), "lavapipe is not installed");
    NEEDS(read_file(std::string(kSystemLayers) + "/VkLayer_khronos_validation.json"),
          "the validation layer is not installed");
    NEEDS(read_file(built("tests/libodd-gpu.so")), "glslang-tools is not installed");
  }

  static void check_silent(const TracedProgram& run) {
    EXPECT_THAT(complaints_in(run.finished), testing::IsEmpty()) << run.finished.output;
  }

  // Returns how many there are.
  static size_t check_every_submit_has_a_span(const TracedProgram& run) {
    std::set<uint64_t> called;
    std::set<uint64_t> timed;
    for (const Record& call : run.trace.find("vulkan:vkQueueSubmit*", EventKind::kBegin)) {
      if (call.numbers.at("batches") > 0) called.insert(call.flow);
    }
    Nanos reached{};
    for (const Record& span : run.spans("Submit")) {
      timed.insert(span.flow);
      EXPECT_GE(span.time, std::exchange(reached, span.end()));
    }
    EXPECT_EQ(timed, called);
    EXPECT_EQ(run.ledger().lost, 0U);
    run.check_calm();
    return called.size();
  }

  // Each span lies between its submit and the first wait for its fence or for its semaphore's value, or for a
  // later one's. Returns how many were waited for.
  static size_t check_between_submit_and_fence(const TracedProgram& run) {
    run.check_order();
    std::map<uint64_t, Record> spans;
    for (const Record& span : run.spans("Submit")) spans.insert_or_assign(span.flow, span);
    std::vector<Record> submits;
    std::map<LaneId, size_t> awaited;  // How many submits a thread's present wait covers.
    size_t checked = 0;
    for (const Record& call : run.trace.find("vulkan:vk*")) {
      const bool waits = call.name.find("Wait") != std::string::npos;
      if (call.kind == EventKind::kBegin && spans.contains(call.flow)) submits.push_back(call);
      if (call.kind == EventKind::kBegin && waits) {
        const auto is_awaited = [&](const Record& submit) {
          if (call.name.ends_with("Idle")) return true;
          return call.numbers.contains("fence") ? submit.numbers.at("fence") == call.numbers.at("fence")
                                                : submit.numbers.at("signals") == call.numbers.at("value");
        };
        awaited[call.lane] =
            static_cast<size_t>(submits.rend() - std::find_if(submits.rbegin(), submits.rend(), is_awaited));
      }
      for (; call.kind == EventKind::kEnd && waits && checked < awaited[call.lane]; ++checked) {
        const Record& span = spans.at(submits[checked].flow);
        EXPECT_LE(span.end() - span.error, call.time + call.error) << checked;
      }
    }
    return checked;
  }
};

// On lavapipe as it is, and behind a clock with an offset, a period of 52.08 ns, 36 bits and no calibration.
class VulkanProgram : public Vulkan, public testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(, VulkanProgram, testing::Values("", "clock uncalibrated"),
                         [](const auto& one) { return *one.param == '\0' ? "Lavapipe" : "OddClock"; });

TEST_P(VulkanProgram, VkcubeHasEachFrameBetweenItsSubmitAndItsFence) {
  NEEDS_PROGRAM("vkcube");
  NEEDS_PROGRAM("xvfb-run");
  const TracedProgram run("vulkan", with_display() + vkcube(100), validated(GetParam()));
  EXPECT_EQ(check_every_submit_has_a_span(run), 101U);
  check_silent(run);
  EXPECT_EQ(check_between_submit_and_fence(run), 101U);
  EXPECT_EQ(run.trace.find("vulkan:vkQueuePresentKHR", EventKind::kEnd).size(), 100U);
  EXPECT_GE(run.trace.find("vulkan:vkWaitForFences", EventKind::kEnd).size(), 100U);
}

TEST_P(VulkanProgram, FfmpegGivesTheSameBytes) {
  NEEDS_PROGRAM("ffmpeg");
  const TempFolder folder;
  const Finished alone = test::run(ffmpeg_blur(folder / "alone"), validated());
  const TracedProgram run("vulkan", ffmpeg_blur(folder / "traced"), validated(GetParam()));
  EXPECT_EQ(check_every_submit_has_a_span(run), 80U);
  EXPECT_EQ(complaints_in(run.finished), complaints_in(alone));
  EXPECT_EQ(read_file(folder / "alone").value_or("").size(), 25U * 160 * 120 * 4) << alone.errors;
  EXPECT_TRUE(read_file(folder / "traced") == read_file(folder / "alone"));
  EXPECT_EQ(check_between_submit_and_fence(run), 80U);
}

TEST_P(VulkanProgram, Glmark2OnZinkHasASpanForEachSubmit) {
  NEEDS_PROGRAM("glmark2");
  NEEDS_PROGRAM("xvfb-run");
  const Words command = with_display() + glmark2_on_zink("build:nframes=100");
  const Finished alone = test::run(command, validated());
  const TracedProgram run("vulkan", command, validated(GetParam()));
  EXPECT_GE(check_every_submit_has_a_span(run), 100U);
  EXPECT_EQ(complaints_in(run.finished), complaints_in(alone));
  EXPECT_EQ(check_between_submit_and_fence(run), run.spans("Submit").size());
}

TEST_P(VulkanProgram, LabelsNestInTheirSubmits) {
  const TracedProgram run("vulkan", vulkan_app({"labels"}), validated(GetParam()));
  check_silent(run);
  EXPECT_THAT(run.span_counts(), ElementsAre(Pair("Submit", 11), Pair("across", 1), Pair("draw", 20),
                                             Pair("frame", 3), Pair("note", 3), Pair("reused", 5),
                                             Pair("scene", 1), Pair("secondary", 3), Pair("shadows", 3)));
  EXPECT_EQ(run.ledger().lost, 2U);
  const auto holds = [](const Record& outer, const Record& inner) {
    return outer.time <= inner.time && inner.end() <= outer.end();
  };
  std::map<int64_t, Record> submits;
  for (const Record& submit : run.spans("Submit")) submits.emplace(submit.flow, submit);
  for (const Record& label : run.spans()) {
    if (label.flow != 0) continue;
    const Record& submit = submits.at(label.numbers.at("part_of"));
    EXPECT_EQ(holds(submit, label), label.name != "vulkan:across" && label.name != "vulkan:scene")
        << label.name;
  }
  for (size_t i = 0; i < 3; ++i) {
    EXPECT_TRUE(holds(run.spans("frame")[i], run.spans("shadows")[i]));
    EXPECT_TRUE(holds(run.spans("frame")[i], run.spans("secondary")[i]));
    EXPECT_LE(run.spans("shadows")[i].end(), run.spans("secondary")[i].time);
  }
  EXPECT_LT(run.spans("reused")[3].end(), run.spans("reused")[4].time) << "the two of one batch";
  EXPECT_TRUE(holds(run.spans("scene")[0], run.spans("across")[0]));

  NEEDS_SHARED("tools/perfetto-query");
  ASSERT_EQ(run_hvtrace({"export", run.path, "-o", run.folder / "t.pftrace"}).status, 0);
  EXPECT_EQ(ask_perfetto(run.folder / "t.pftrace", "select distinct depth from slice where name = 'shadows'"),
            "2\n");
}

TEST_F(Vulkan, ValidationSeesTheLayersOwnCalls) {
  const TracedProgram run("vulkan", vulkan_app({"steady", "1"}),
                          validated("clock") + Words{"VK_LOADER_DEBUG=layer"});
  const std::string chain =
      run.finished.errors.substr(run.finished.errors.find("vkCreateDevice layer callstack"));
  EXPECT_THAT(chain, testing::ContainsRegex("HVTRACE_trace.*KHRONOS_validation.*TEST_odd_gpu"));
}

TEST_F(Vulkan, LabelsStayValidWhileNoRecordingIsOn) {
  const Finished finished =
      run(Words{built("bin/hvtrace-agent"), "run", "--vulkan", "--"} + vulkan_app({"labels"}),
          validated() + Words{"HVTRACE_SOCKET=/nonexistent"});
  EXPECT_EQ(finished.status, 0) << finished.errors;
  EXPECT_EQ(finished.output, "");
}

TEST_F(Vulkan, EveryClockGivesTimesBetweenSubmitAndFence) {
  for (const char* odd : {"", "clock", "clock uncalibrated", "clock lying"}) {
    SCOPED_TRACE(odd);
    // More than a page holds, and across the counter's wrap.
    const TracedProgram run("vulkan", vulkan_app({"steady", "300"}), validated(odd));
    check_silent(run);
    EXPECT_EQ(check_every_submit_has_a_span(run), 300U);
    EXPECT_EQ(run.spans("work").size(), 300U);
    run.check_order("vkWaitForFences");
    // Bounds of a whole round would let any time pass.
    EXPECT_LT(run.trace.status("host/Vulkan *").median_error, 10ms);
  }
}

TEST_F(Vulkan, EachBatchWithWorkHasASpan) {
  const TracedProgram run("vulkan", vulkan_app({"batches"}), validated());
  check_silent(run);
  const std::vector<Record> calls = run.trace.find("vulkan:vkQueueSubmit*", EventKind::kBegin);
  ASSERT_EQ(calls.size(), 4U);
  std::vector<std::pair<uint64_t, int64_t>> spans;
  for (const Record& span : run.spans("Submit"))
    spans.emplace_back(span.flow, span.numbers.at("command_buffers"));
  EXPECT_THAT(spans, ElementsAre(Pair(calls[0].flow, 1), Pair(calls[0].flow, 1), Pair(calls[1].flow, 0)));
  const Record first = run.spans("Submit").at(0);
  EXPECT_GE(first.time + first.error, calls[0].time + 50ms) << "its wait for the semaphore is no work";
  EXPECT_EQ(calls[2].flow, 0U);
  const std::vector<Record> notes = run.trace.find("vulkan:impossible_times");
  ASSERT_EQ(notes.size(), 1U);
  EXPECT_EQ(notes[0].flow, calls[3].flow);
  EXPECT_THAT(notes[0].texts.at("problem"), HasSubstr("device group"));
  EXPECT_EQ(run.trace.find("vulkan:vkWaitSemaphores", EventKind::kEnd).size(), 1U);
}

TEST_F(Vulkan, EachQueueHasALaneOrSaysWhyNot) {
  const TracedProgram run("vulkan", vulkan_app({"queues", "300"}), validated("queues"));
  check_silent(run);
  std::map<std::string, size_t> lanes;
  for (const Record& span : run.spans()) ++lanes[run.trace.catalog.lane(span.lane).spec.name];
  EXPECT_THAT(lanes, ElementsAre(Pair("graphics queue 0.0", 300), Pair("graphics queue 0.1", 300),
                                 Pair("transfer queue 1.0", 300)));
  const std::vector<Record> notes = run.trace.find("vulkan:impossible_times");
  ASSERT_EQ(notes.size(), 300U);
  EXPECT_EQ(notes[0].texts.at("problem"), "the queue has no timestamps");
  run.check_order();
}

TEST_F(Vulkan, EqualDevicesAndTwoProcessesStayApartInEveryOutput) {
  const TempFolder folder;
  std::filesystem::copy(kLavapipe, folder / "again.json");
  const std::string app = built("tests/vulkan-app") + " queues 10";
  const TracedProgram run("vulkan", {"sh", "-c", app + " && " + app},
                          {std::string("VK_ICD_FILENAMES=") + kLavapipe + ":" + folder / "again.json"});
  ASSERT_EQ(run.spans().size(), 40U);
  const auto kinds_of_line = [&](const std::string& command) {
    const std::string hvtrace = built("bin/hvtrace") + " ";
    return test::run(
               {"sh", "-c", "cd " + run.folder.path() + " && " + hvtrace + command + " | sort -u | wc -l"})
        .output;
  };
  EXPECT_EQ(kinds_of_line("dump t.hvt -e vulkan:Submit | sed 's/.* host.//; s/ vulkan:.*//'"), "4\n");
  EXPECT_EQ(kinds_of_line(
                R"(dump t.hvt -e vulkan:Submit --format jsonl | sed 's/.*"source"\(.*"pid":[0-9]*\).*/\1/')"),
            "4\n");
  EXPECT_EQ(
      kinds_of_line(
          R"(dump t.hvt -e vulkan:Submit --format csv | sed -n 's/.*Vulkan\(.*queue 0.0",[0-9]*\).*/\1/p')"),
      "4\n");
  EXPECT_EQ(kinds_of_line(R"(export t.hvt -o t.json && grep -o '"name":"Vulkan[^"]*' t.json)"), "4\n");
  EXPECT_EQ(kinds_of_line("export t.hvt -o t.fxt && grep -ao 'Vulkan llvm[[:print:]]*' t.fxt"), "4\n");
  const auto report = nlohmann::json::parse(run_hvtrace({"report", run.path, "--json"}).output);
  std::set<std::pair<std::string, int>> queues;
  for (const auto& queue : report.at("queues")) queues.emplace(queue.at("source"), queue.at("pid"));
  EXPECT_EQ(queues.size(), 4U);
  EXPECT_EQ(report.at("devices").size(), 2U);
  NEEDS_SHARED("tools/perfetto-query");
  ASSERT_EQ(run_hvtrace({"export", run.path, "-o", run.folder / "t.pftrace"}).status, 0);
  EXPECT_EQ(ask_perfetto(run.folder / "t.pftrace",
                         "select count(distinct track.name) from slice join track on track_id = track.id "
                         "where slice.name = 'Submit'"),
            "4\n");
}

TEST_F(Vulkan, ALayerThatIsLoadedAgainOrTwiceTimesEachSubmitOnce) {
  const TracedProgram run(
      "vulkan", vulkan_app({"again", "3"}),
      on_lavapipe() + Words{"VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation:VK_LAYER_TEST_again",
                            std::string("VK_ADD_LAYER_PATH=") + kSystemLayers + ":" +
                                built("tests/layers/VK_LAYER_TEST_again"),
                            "VK_LOADER_DEBUG=layer"});
  EXPECT_THAT(run.finished.errors, HasSubstr("Inserted device layer \"VK_LAYER_TEST_again\""));
  EXPECT_EQ(check_every_submit_has_a_span(run), 15U);
  EXPECT_THAT(run.span_counts(), ElementsAre(Pair("Submit", 15), Pair("work", 15)));
  EXPECT_EQ(run.spans().front().lane, run.spans().back().lane);
  EXPECT_EQ(run.trace.status("host/Vulkan *").ending, Ending::kUnregistered);
}

// If the layer waited for the GPU, the program would never come to let it go on.
TEST_F(Vulkan, AQueueThatStandsStillHoldsNobodyUpAndTakesBoundedMemory) {
  const TracedProgram run("vulkan", vulkan_app({"blocked", "5000"}), validated());
  check_silent(run);
  EXPECT_EQ(run.spans().size(), 4096U + 1);
  EXPECT_EQ(run.ledger().lost, 5000U - 4096);
  run.check_calm();
  run.check_order();
}

TEST_F(Vulkan, TheSubmitsOfAProgramThatIsKilledAreCounted) {
  const TracedProgram run("vulkan", kAnyStatus + vulkan_app({"blocked", "-70"}), on_lavapipe());
  EXPECT_EQ(run.trace.status("host/Vulkan *").ending, Ending::kDied);
  EXPECT_EQ(run.ledger().lost, 70U);
  EXPECT_EQ(run.ledger().produced, 70U);
}

TEST_F(Vulkan, EndlessNewLabelsKeepTheirNames) {
  const TracedProgram run("vulkan", vulkan_app({"flood", "17000"}), on_lavapipe());
  EXPECT_EQ(run.spans().size(), 2U * 17000);
  EXPECT_EQ(run.spans("(other)").back().texts.at("full_name"), "frame 17000");
}

TEST_F(Vulkan, ALayerThatSawNothingIsReported) {
  const TracedProgram run("vulkan", {"true"}, {});
  EXPECT_THAT(run.finished.errors, HasSubstr("the Vulkan layer saw no device"));
}

TEST_F(Vulkan, WhyNamesTheLongWorkAheadInTheQueue) {
  NEEDS_KERNEL();
  const TracedProgram run("gpu", vulkan_app({"ahead"}), on_lavapipe(), {});
  const nlohmann::json answer = run.why({"--of", "vulkan:vkWaitForFences", "--slowest", "3"});
  EXPECT_EQ(answer.at("causes").at(0).at("kind"), "device") << answer.at("causes");
  EXPECT_EQ(answer.at("causes").at(0).at("culprit"), "bake") << answer.at("causes");
  EXPECT_THAT(answer.at("verdict"), HasSubstr("stood ahead in the queue of Vulkan llvmpipe"));
  EXPECT_EQ(answer.at("devices").at(0).at("commands"), 63);
}

TEST_F(Vulkan, WhyFindsByItselfThatTheGpuWasStarved) {
  NEEDS_KERNEL();
  const TracedProgram run("gpu", vulkan_app({"dawdle"}), on_lavapipe(), {});
  const nlohmann::json answer = run.why();
  EXPECT_THAT(answer.at("verdict"),
              testing::ContainsRegex("^A starved device: Vulkan llvmpipe.* stood idle because vulkan-app "
                                     "[0-9]+ on host slept on a timer"));
  EXPECT_EQ(answer.at("devices").at(0).at("idle_gaps").size(), 3U);
  EXPECT_THAT(run.finished.errors, Not(HasSubstr("no event matched")));
}

}  // namespace
}  // namespace hvtrace::test
