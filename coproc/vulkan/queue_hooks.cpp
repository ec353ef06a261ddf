#include <algorithm>
#include <bit>

#include <hvtrace/trace.hpp>

#include "vulkan/device.hpp"
#include "vulkan/hooks.hpp"

namespace hvtrace::vulkan {
namespace {

uint64_t flow_for(Device& device, uint32_t batches) {
  return batches > 0 && device.gpu.source().recording() ? coproc::take_flows() : 0;
}

uint64_t number_of(VkFence fence) { return std::bit_cast<uint64_t>(fence); }

// The highest value that the last batch gives to a timeline semaphore, or 0.
uint64_t signalled_by(std::span<const VkSubmitInfo> infos) {
  const auto* timeline = infos.empty()
                             ? nullptr
                             : find_in_chain<VkTimelineSemaphoreSubmitInfo>(
                                   infos.back().pNext, VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO);
  if (timeline == nullptr || timeline->signalSemaphoreValueCount == 0 ||
      timeline->pSignalSemaphoreValues == nullptr)
    return 0;
  return std::ranges::max(std::span(timeline->pSignalSemaphoreValues, timeline->signalSemaphoreValueCount));
}
uint64_t signalled_by(std::span<const VkSubmitInfo2> infos) {
  if (infos.empty() || infos.back().signalSemaphoreInfoCount == 0) return 0;
  return std::ranges::max(
             std::span(infos.back().pSignalSemaphoreInfos, infos.back().signalSemaphoreInfoCount), {},
             &VkSemaphoreSubmitInfo::value)
      .value;
}

// The first thing that a call waits for.
uint64_t awaited(uint32_t count, const VkFence* fences, VkBool32 /*all*/, uint64_t /*timeout*/) {
  return count > 0 ? number_of(fences[0]) : 0;
}
uint64_t awaited(const VkSemaphoreWaitInfo* info, uint64_t /*timeout*/) {
  return info->semaphoreCount > 0 ? info->pValues[0] : 0;
}

}  // namespace

// Macros, because each call needs a call site of its own with a literal name.
#define SUBMIT(Name)                                                                                 \
  HVT_HOOK(Name, [](VkQueue handle, uint32_t count, const auto* infos, VkFence fence) {              \
    Device& device = device_of(handle);                                                              \
    Queue* queue = device.queue(handle);                                                             \
    const uint64_t flow = queue != nullptr ? flow_for(device, count) : 0;                            \
    HVT_SCOPE("vulkan", "vk" #Name, "flow", Flow{flow}, "batches", count, "fence", number_of(fence), \
              "signals", signalled_by(std::span(infos, count)));                                     \
    return queue != nullptr ? queue->submit(std::span(infos, count), fence, flow)                    \
                            : device.driver.Name(handle, count, infos, fence);                       \
  })

#define SLICE(Name)                                             \
  HVT_HOOK(Name, [](auto handle, auto... arguments) {           \
    HVT_SCOPE("vulkan", "vk" #Name);                            \
    return device_of(handle).driver.Name(handle, arguments...); \
  })

#define WAIT(Name, ...)                                                                 \
  HVT_HOOK(Name, [](auto handle, auto... arguments) {                                   \
    Device& device = device_of(handle);                                                 \
    const VkResult result = [&] {                                                       \
      HVT_SCOPE("vulkan", "vk" #Name __VA_OPT__(, __VA_ARGS__, awaited(arguments...))); \
      return device.driver.Name(handle, arguments...);                                  \
    }();                                                                                \
    if (result == VK_SUCCESS) device.gpu.collect_after_wait();                          \
    return result;                                                                      \
  })

const Hooks& queue_hooks() {
  static const auto* const hooks = new Hooks{
      HVT_HOOK(GetDeviceQueue,
               [](VkDevice handle, uint32_t family, uint32_t index, VkQueue* queue) {
                 Device& device = device_of(handle);
                 device.driver.GetDeviceQueue(handle, family, index, queue);
                 device.add_queue(*queue, family, index);
               }),
      HVT_HOOK(GetDeviceQueue2,
               [](VkDevice handle, const VkDeviceQueueInfo2* info, VkQueue* queue) {
                 Device& device = device_of(handle);
                 device.driver.GetDeviceQueue2(handle, info, queue);
                 device.add_queue(*queue, info->queueFamilyIndex, info->queueIndex);
               }),
      SUBMIT(QueueSubmit),
      SUBMIT(QueueSubmit2),
      SLICE(QueueBindSparse),
      SLICE(QueuePresentKHR),
      SLICE(AcquireNextImageKHR),
      SLICE(AcquireNextImage2KHR),
      SLICE(WaitForPresentKHR),
      WAIT(WaitForFences, "fence"),
      WAIT(WaitSemaphores, "value"),
      WAIT(QueueWaitIdle),
      WAIT(DeviceWaitIdle),
      // Programs spin on this one, so it has no slice.
      HVT_HOOK(GetFenceStatus,
               [](VkDevice handle, VkFence fence) {
                 Device& device = device_of(handle);
                 const VkResult result = device.driver.GetFenceStatus(handle, fence);
                 if (result == VK_SUCCESS) device.gpu.collect_after_wait();
                 return result;
               }),
  };
  return *hooks;
}

}  // namespace hvtrace::vulkan
