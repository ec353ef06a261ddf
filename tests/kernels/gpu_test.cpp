// The GPU events of real kernels: virtio-gpu and vgem in a guest, and the formats of the scheduler's events.
#include <set>

#include "gpu/kernel_formats.hpp"
#include "kernels/emulated_cpu.hpp"
#include "vm/fixture.hpp"

namespace hvtrace::test {
namespace {

struct GpuKernel {
  const char* name;
  const char* package;
  std::vector<KernelFormat> (*scheduler_formats)();
};

class KernelGpu : public VmTest, public testing::WithParamInterface<GpuKernel> {};
INSTANTIATE_TEST_SUITE_P(
    , KernelGpu,
    testing::Values(GpuKernel{"Linux6_1", "linux-image-amd64", old_scheduler_formats},
                    GpuKernel{"Linux6_12", "linux-image-amd64/trixie", old_scheduler_formats},
                    GpuKernel{"NewestInSid", "linux-image-amd64/sid", new_scheduler_formats}),
    [](const auto& one) { return one.param.name; });

void PrintTo(const GpuKernel& kernel, std::ostream* out) { *out << kernel.package; }

void check_commands(const Trace& trace) {
  std::set<std::string> names;
  size_t spans = 0;
  const std::vector<Record> queued = trace.find("g/virtio_gpu:virtio_gpu_cmd_queue");
  for (const Record& span : trace.find("g/drm:*", EventKind::kSpan)) {
    if (!span.source.starts_with("DRM virtio-gpu")) continue;
    ++spans;
    names.insert(span.name);
    const auto call = std::ranges::find(queued, Nanos{span.numbers.at("queued")}, &Record::time);
    ASSERT_NE(call, queued.end());
    EXPECT_GE(span.time, call->time);
    EXPECT_EQ(span.numbers.at("submitter_tid"), raw(call->tid));
    EXPECT_GE(span.error, call->error);
  }
  EXPECT_THAT(names, testing::IsSupersetOf({"drm:TRANSFER_TO_HOST_2D", "drm:RESOURCE_FLUSH"}));
  EXPECT_GE(spans, 10U);
  EXPECT_EQ(spans + trace.status("g/DRM virtio-gpu *").ledger.lost, queued.size());
}

void check_fence_wait(const Trace& trace) {
  std::vector<Record> waits = trace.find("g/drm:fence_wait", EventKind::kSpan);
  std::erase_if(waits, [](const Record& wait) { return wait.texts.at("waiter") != "viewer"; });
  ASSERT_EQ(waits.size(), 1U);
  EXPECT_EQ(waits[0].texts.at("submitter"), "vgem-app");
  EXPECT_EQ(waits[0].time, trace.find("g/dma_fence:dma_fence_wait_start").back().time);
  EXPECT_EQ(waits[0].end(), trace.find("g/dma_fence:dma_fence_wait_end").back().time);
  EXPECT_THAT(trace.catalog.lane(waits[0].lane).spec.name, HasSubstr("vgem"));
}

TEST_P(KernelGpu, CommandsAndFenceWaitsAreSpans) {
  const GuestImage image =
      test_image(folder, {"--kernel", GetParam().package, "--module", "virtio-gpu", "--module", "vgem",
                          "--module", "gpu-sched", "--file", built("tests/vgem-app") + "=/bin/vgem-app"});
  const TestGuest guest(
      image, {.memory_mib = 512, .extra = cpu_for_any_kernel() + Words{"-device", "virtio-gpu-pci"}});
  start({"--gpu", "--vm", guest.address("g"), "--max-delay", "60s"});
  ASSERT_TRUE(eventually([&] { return guest.is_recording(); }, 120s));
  for (const KernelFormat& format : GetParam().scheduler_formats()) {
    const std::string real =
        guest.shell("cat /sys/kernel/tracing/events/gpu_scheduler/" + format.name + "/format").output;
    for (const KernelFormat::Field& field : format.fields)
      EXPECT_THAT(real, HasSubstr(KernelFormat::line_of(field)));
  }

  const Finished drawn = guest.shell(
      "echo 0 >/sys/class/graphics/fb0/blank; for i in $(seq 10); do head -c 40960 /dev/urandom >/dev/fb0 || "
      "exit; usleep 100000; done; vgem-app");
  ASSERT_EQ(drawn.status, 0) << drawn.output << guest.qemu.console();
  const Trace trace = stop();
  check_commands(trace);
  check_fence_wait(trace);

  const Finished why = run_hvtrace({"why", path, "--of", "drm:fence_wait"});
  EXPECT_THAT(why.output.substr(0, why.output.find('\n')), HasSubstr("vgem-app")) << why.output << why.errors;
}

}  // namespace
}  // namespace hvtrace::test
