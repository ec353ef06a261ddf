// Tests that need a machine of their own to be the host, or a guest with this machine's programs.
#include "gpu/vulkan_programs.hpp"
#include "vm/fixture.hpp"

namespace hvtrace::test {
namespace {

class NestedRig : public VmTest {
 protected:
  static Finished in_a_rig(const std::function<Finished(const Rig&)>& attempt) {
    return test::in_a_rig(testing::UnitTest::GetInstance()->current_test_info()->name(), attempt,
                          [](const std::string& console) {
                            return HasFailure() || console.find(": Failure") != std::string::npos;
                          });
  }

  // Runs one test of inside_rig_test.cpp.
  void run_inside(const std::string& test, const std::string& kernel) {
    test_image(folder, {"--kernel", kernel, "--module", "vmw_vsock_virtio_transport", "--module",
                        "vsock_loopback", "--module", "ptp_kvm"});
    const std::string command =
        "IMAGE=" + folder.path() + " " + built("tests/inside-rig-tests") + " --gtest_filter=*." + test;
    const Finished inside =
        in_a_rig([&](const Rig& rig) { return rig.run_with_console_copy(command, 800s); });
    std::fputs(inside.output.c_str(), stdout);
    EXPECT_EQ(inside.status, 0);
    EXPECT_TRUE(inside.output.find("[  PASSED  ] 1 test.") != std::string::npos);
  }
};

// The cloud kernel boots sooner, but cannot suspend.
TEST_F(NestedRig, Kvm) { run_inside("Kvm", "linux-image-amd64"); }

TEST_F(NestedRig, SystemDaemon) {
  NEEDS_PROGRAM("libvirtd");
  SKIP_UNLESS(::geteuid() == 0, "the rig must be able to read /etc/shadow to add accounts");
  run_inside("System*", "linux-image-cloud-amd64");
}

TEST_F(NestedRig, OpenClInAGuestIsTimedThroughBothClocks) {
  Trace trace;
  const Finished ran = in_a_rig([&](const Rig& rig) {
    recorder.reset();
    start({"--vm", rig.guest().address("g"), "-e", "opencl:*"});
    Finished copied =
        rig.run(built("bin/hvtrace-agent") + " run --opencl -- " + built("tests/opencl-copies"), 300s);
    if (copied.status == 0) trace = stop();
    return copied;
  });
  ASSERT_EQ(ran.status, 0) << ran.output;
  const auto calls = trace.find("g/opencl:clEnqueueCopyBuffer", EventKind::kBegin);
  const auto waits = trace.find("g/opencl:clFinish", EventKind::kEnd);
  const auto spans = trace.find("g/opencl:CopyBuffer");
  ASSERT_EQ(spans.size(), 50U);
  ASSERT_EQ(calls.size(), 50U);
  ASSERT_EQ(waits.size(), 50U);
  for (size_t i = 0; i < spans.size(); ++i) {
    EXPECT_EQ(spans[i].flow, calls[i].flow);
    EXPECT_GT(spans[i].error, 0ns);
    EXPECT_GE(spans[i].time + spans[i].error + calls[i].error, calls[i].time);
    EXPECT_LE(spans[i].end() - spans[i].error - waits[i].error, waits[i].time);
    EXPECT_LT(spans[i].error, 1s);
  }
}

TEST_F(NestedRig, FfmpegsVulkanFilterInAGuestIsTimedThroughBothClocks) {
  NEEDS_PROGRAM("ffmpeg");
  NEEDS(read_file(kLavapipe), "lavapipe is not installed");
  std::string command = built("bin/hvtrace-agent") + " run --vulkan -- env";
  for (const std::string& word : on_lavapipe() + ffmpeg_blur("/dev/null")) command += " " + word;
  Trace trace;
  const Finished ran = in_a_rig([&](const Rig& rig) {
    recorder.reset();
    start({"--vm", rig.guest().address("g"), "-e", "vulkan:*"});
    Finished filtered = rig.run(command, 600s);
    if (filtered.status == 0) trace = stop();
    return filtered;
  });
  ASSERT_EQ(ran.status, 0) << ran.output;
  const auto calls = trace.find("g/vulkan:vkQueueSubmit", EventKind::kBegin);
  const auto spans = trace.find("g/vulkan:Submit");
  const auto waits = trace.find("g/vulkan:vkWaitForFences");
  ASSERT_EQ(spans.size(), 80U);
  ASSERT_EQ(calls.size(), 80U);
  for (size_t i = 0; i < spans.size(); ++i) {
    EXPECT_EQ(spans[i].flow, calls[i].flow);
    EXPECT_GT(spans[i].error, 0ns);
    EXPECT_LT(spans[i].error, 1s);
    EXPECT_GE(spans[i].time + spans[i].error + calls[i].error, calls[i].time);
    const auto wait = std::ranges::find_if(waits, [&](const Record& one) {
      return one.kind == EventKind::kBegin && one.time > calls[i].time &&
             one.numbers.at("fence") == calls[i].numbers.at("fence");
    });
    ASSERT_NE(wait, waits.end()) << i;
    EXPECT_LE(spans[i].end() - spans[i].error - wait[1].error, wait[1].time);
  }
}

}  // namespace
}  // namespace hvtrace::test
