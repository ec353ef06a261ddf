#include "vulkan/driver.hpp"

#include <string>

namespace hvtrace::vulkan {
namespace {

template <class Find, class Handle>
PFN_vkVoidFunction find_any(Find find, Handle handle, const std::string& name) {
  for (const char* suffix : {"", "KHR", "EXT"}) {
    if (const PFN_vkVoidFunction found = find(handle, (name + suffix).c_str())) return found;
  }
  return nullptr;
}

}  // namespace

InstanceDriver::InstanceDriver(VkInstance made, PFN_vkGetInstanceProcAddr below)
    : instance(made), find(below) {
#define HVT_FIND(Name) Name = reinterpret_cast<PFN_vk##Name>(find(instance, "vk" #Name));
  HVT_INSTANCE_FUNCTIONS(HVT_FIND)
#undef HVT_FIND
}

Driver::Driver(VkDevice made, PFN_vkGetDeviceProcAddr below, PFN_vkSetDeviceLoaderData adopt_object,
               const InstanceDriver& instance)
    : device(made), find(below), adopt(adopt_object) {
  // Labels belong to an extension of the instance, which is where some loaders have them.
  const auto find_one = [&](const std::string& name) {
    const PFN_vkVoidFunction found = find_any(find, device, name);
    return found == nullptr && name.ends_with("LabelEXT") ? instance.find(instance.instance, name.c_str())
                                                          : found;
  };
#define HVT_FIND(Name) Name = reinterpret_cast<decltype(Name)>(find_one("vk" #Name));
  HVT_DEVICE_FUNCTIONS(HVT_FIND)
  HVT_FIND(GetCalibratedTimestamps)
#undef HVT_FIND
}

VkCommandBuffer Driver::allocate_commands(VkCommandPool pool) const {
  const VkCommandBufferAllocateInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool,
                                         VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  VkCommandBuffer commands = VK_NULL_HANDLE;
  // The loader has not seen this buffer, so it must be told whose it is.
  if (AllocateCommandBuffers(device, &info, &commands) != VK_SUCCESS || adopt(device, commands) != VK_SUCCESS)
    return VK_NULL_HANDLE;
  return commands;
}

}  // namespace hvtrace::vulkan
