// The least of Vulkan that it takes to give a device work, for the check and for the tests' programs.
#pragma once

#include <vulkan/vulkan.h>

#include <vector>

#include "check/workload.hpp"

namespace hvtrace::check {

// With labels.
class VulkanInstance {
 public:
  explicit VulkanInstance(uint32_t api_version = VK_API_VERSION_1_0);
  VulkanInstance(const VulkanInstance&) = delete;
  VulkanInstance& operator=(const VulkanInstance&) = delete;
  ~VulkanInstance() { vkDestroyInstance(handle, nullptr); }

  // GPUs first. There is at least one.
  std::vector<VkPhysicalDevice> devices() const;

  VkInstance handle = VK_NULL_HANDLE;
  PFN_vkCmdBeginDebugUtilsLabelEXT begin_label;
  PFN_vkCmdEndDebugUtilsLabelEXT end_label;
};

VkDebugUtilsLabelEXT label_named(const char* name);

// With all of its queues, and a buffer for them to fill.
class VulkanDevice {
 public:
  struct Queue {
    VkQueue handle;
    VkCommandPool pool;  // For one thread at a time.
  };

  // `features` is a pNext chain.
  VulkanDevice(VkPhysicalDevice physical, VkDeviceSize buffer_bytes, const void* features = nullptr);
  VulkanDevice(const VulkanDevice&) = delete;
  VulkanDevice& operator=(const VulkanDevice&) = delete;
  ~VulkanDevice();

  VkCommandBuffer allocate(const Queue& queue,
                           VkCommandBufferLevel level = VK_COMMAND_BUFFER_LEVEL_PRIMARY) const;
  // A primary buffer that may be pending several times at once. `record` is given it.
  template <class Record>
  VkCommandBuffer recorded(const Queue& queue, Record record) const {
    VkCommandBuffer commands = allocate(queue);
    const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr,
                                         VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
    REQUIRE(vkBeginCommandBuffer(commands, &begin));
    record(commands);
    REQUIRE(vkEndCommandBuffer(commands));
    return commands;
  }
  // Fills the buffer so many times, one after the other.
  void fill(VkCommandBuffer commands, int times) const;

  VkDevice handle = VK_NULL_HANDLE;
  std::vector<Queue> queues;

 private:
  VkBuffer buffer_ = VK_NULL_HANDLE;
  VkDeviceMemory memory_ = VK_NULL_HANDLE;
};

void submit(VkQueue queue, const std::vector<VkCommandBuffer>& buffers, VkFence fence = VK_NULL_HANDLE);

}  // namespace hvtrace::check
