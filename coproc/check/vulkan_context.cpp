#include "check/vulkan_context.hpp"

#include <algorithm>
#include <bit>

namespace hvtrace::check {

VulkanInstance::VulkanInstance(uint32_t api_version) {
  const VkApplicationInfo application{
      VK_STRUCTURE_TYPE_APPLICATION_INFO, nullptr, nullptr, 0, nullptr, 0, api_version};
  const char* extension = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;
  const VkInstanceCreateInfo info{
      VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, nullptr, 0, &application, 0, nullptr, 1, &extension};
  if (vkCreateInstance(&info, nullptr, &handle) != VK_SUCCESS) throw NoDevice("no Vulkan driver works here");
  begin_label = reinterpret_cast<PFN_vkCmdBeginDebugUtilsLabelEXT>(
      vkGetInstanceProcAddr(handle, "vkCmdBeginDebugUtilsLabelEXT"));
  end_label = reinterpret_cast<PFN_vkCmdEndDebugUtilsLabelEXT>(
      vkGetInstanceProcAddr(handle, "vkCmdEndDebugUtilsLabelEXT"));
}

std::vector<VkPhysicalDevice> VulkanInstance::devices() const {
  uint32_t count = 0;
  if (vkEnumeratePhysicalDevices(handle, &count, nullptr) != VK_SUCCESS || count == 0)
    throw NoDevice("no Vulkan driver has a device");
  std::vector<VkPhysicalDevice> all(count);
  REQUIRE(vkEnumeratePhysicalDevices(handle, &count, all.data()));
  std::stable_partition(all.begin(), all.end(), [](VkPhysicalDevice device) {
    VkPhysicalDeviceProperties properties{};
    vkGetPhysicalDeviceProperties(device, &properties);
    return properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU;
  });
  return all;
}

VkDebugUtilsLabelEXT label_named(const char* name) {
  return {VK_STRUCTURE_TYPE_DEBUG_UTILS_LABEL_EXT, nullptr, name};
}

VulkanDevice::VulkanDevice(VkPhysicalDevice physical, VkDeviceSize buffer_bytes, const void* features) {
  uint32_t count = 0;
  vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, nullptr);
  std::vector<VkQueueFamilyProperties> families(count);
  vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families.data());
  const std::vector<float> priorities(
      std::ranges::max(families, {}, &VkQueueFamilyProperties::queueCount).queueCount, 1);
  std::vector<VkDeviceQueueCreateInfo> wanted;
  for (uint32_t family = 0; family < count; ++family) {
    wanted.push_back({VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, family,
                      families[family].queueCount, priorities.data()});
  }
  const VkDeviceCreateInfo info{VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, features, 0, count, wanted.data()};
  REQUIRE(vkCreateDevice(physical, &info, nullptr, &handle));
  for (const VkDeviceQueueCreateInfo& family : wanted) {
    for (uint32_t index = 0; index < family.queueCount; ++index) {
      Queue& queue = queues.emplace_back();
      vkGetDeviceQueue(handle, family.queueFamilyIndex, index, &queue.handle);
      const VkCommandPoolCreateInfo pool{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr,
                                         VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                         family.queueFamilyIndex};
      REQUIRE(vkCreateCommandPool(handle, &pool, nullptr, &queue.pool));
    }
  }

  const VkBufferCreateInfo buffer{VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, nullptr, 0, buffer_bytes,
                                  VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  REQUIRE(vkCreateBuffer(handle, &buffer, nullptr, &buffer_));
  VkMemoryRequirements needs{};
  vkGetBufferMemoryRequirements(handle, buffer_, &needs);
  const VkMemoryAllocateInfo memory{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size,
                                    static_cast<uint32_t>(std::countr_zero(needs.memoryTypeBits))};
  REQUIRE(vkAllocateMemory(handle, &memory, nullptr, &memory_));
  REQUIRE(vkBindBufferMemory(handle, buffer_, memory_, 0));
}

VulkanDevice::~VulkanDevice() {
  vkDeviceWaitIdle(handle);
  for (const Queue& queue : queues) vkDestroyCommandPool(handle, queue.pool, nullptr);
  vkDestroyBuffer(handle, buffer_, nullptr);
  vkFreeMemory(handle, memory_, nullptr);
  vkDestroyDevice(handle, nullptr);
}

VkCommandBuffer VulkanDevice::allocate(const Queue& queue, VkCommandBufferLevel level) const {
  const VkCommandBufferAllocateInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, queue.pool,
                                         level, 1};
  VkCommandBuffer commands = VK_NULL_HANDLE;
  REQUIRE(vkAllocateCommandBuffers(handle, &info, &commands));
  return commands;
}

void VulkanDevice::fill(VkCommandBuffer commands, int times) const {
  const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_TRANSFER_WRITE_BIT,
                                VK_ACCESS_TRANSFER_WRITE_BIT};
  for (int time = 0; time < times; ++time) {
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_TRANSFER_BIT, 0, 1,
                         &barrier, 0, nullptr, 0, nullptr);
    vkCmdFillBuffer(commands, buffer_, 0, VK_WHOLE_SIZE, static_cast<uint32_t>(time) + 0x1020304);
  }
}

void submit(VkQueue queue, const std::vector<VkCommandBuffer>& buffers, VkFence fence) {
  VkSubmitInfo info{VK_STRUCTURE_TYPE_SUBMIT_INFO};
  info.commandBufferCount = static_cast<uint32_t>(buffers.size());
  info.pCommandBuffers = buffers.data();
  REQUIRE(vkQueueSubmit(queue, 1, &info, fence));
}

}  // namespace hvtrace::check
