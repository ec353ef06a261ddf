// What lies below this layer: the next layer, or the driver.
#pragma once

#include <vulkan/vk_layer.h>

#include <memory>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>
#include <utility>

namespace hvtrace::vulkan {

// clang-format off
#define HVT_INSTANCE_FUNCTIONS(each) \
  each(DestroyInstance) each(EnumeratePhysicalDevices) each(EnumerateDeviceExtensionProperties) \
  each(GetPhysicalDeviceProperties) each(GetPhysicalDeviceQueueFamilyProperties) \
  each(GetPhysicalDeviceMemoryProperties)

#define HVT_DEVICE_FUNCTIONS(each) \
  each(DestroyDevice) each(GetDeviceQueue) each(GetDeviceQueue2) \
  each(QueueSubmit) each(QueueSubmit2) each(QueueBindSparse) each(QueuePresentKHR) \
  each(AcquireNextImageKHR) each(AcquireNextImage2KHR) each(WaitForPresentKHR) \
  each(QueueWaitIdle) each(DeviceWaitIdle) each(WaitForFences) each(GetFenceStatus) each(WaitSemaphores) \
  each(CreateFence) each(ResetFences) each(DestroyFence) \
  each(CreateBuffer) each(GetBufferMemoryRequirements) each(BindBufferMemory) each(DestroyBuffer) \
  each(AllocateMemory) each(MapMemory) each(FreeMemory) \
  each(CreateQueryPool) each(ResetQueryPool) each(GetQueryPoolResults) each(DestroyQueryPool) \
  each(CreateCommandPool) each(DestroyCommandPool) each(AllocateCommandBuffers) each(FreeCommandBuffers) \
  each(BeginCommandBuffer) each(EndCommandBuffer) each(CmdExecuteCommands) \
  each(CmdResetQueryPool) each(CmdWriteTimestamp) each(CmdCopyQueryPoolResults) \
  each(CmdPipelineBarrier) each(CmdFillBuffer) \
  each(CreateRenderPass) each(CreateRenderPass2) \
  each(CmdBeginRenderPass) each(CmdBeginRenderPass2) each(CmdNextSubpass) each(CmdNextSubpass2) \
  each(CmdEndRenderPass) each(CmdEndRenderPass2) each(CmdBeginRendering) each(CmdEndRendering) \
  each(CmdBeginDebugUtilsLabelEXT) each(CmdEndDebugUtilsLabelEXT) each(CmdInsertDebugUtilsLabelEXT) \
  each(QueueBeginDebugUtilsLabelEXT) each(QueueEndDebugUtilsLabelEXT)
// clang-format on

#define HVT_MEMBER(Name) PFN_vk##Name Name = nullptr;

struct InstanceDriver {
  InstanceDriver(VkInstance made, PFN_vkGetInstanceProcAddr below);

  VkInstance instance;
  PFN_vkGetInstanceProcAddr find;
  bool has_labels = false;  // The program has enabled VK_EXT_debug_utils.
  HVT_INSTANCE_FUNCTIONS(HVT_MEMBER)
};

// A function is the core's, or else that of the extension that it came from, or else null.
struct Driver {
  Driver(VkDevice made, PFN_vkGetDeviceProcAddr below, PFN_vkSetDeviceLoaderData adopt_object,
         const InstanceDriver& instance);

  // Null if it fails.
  VkCommandBuffer allocate_commands(VkCommandPool pool) const;

  VkDevice device;
  PFN_vkGetDeviceProcAddr find;
  PFN_vkSetDeviceLoaderData adopt;
  PFN_vkGetCalibratedTimestampsEXT GetCalibratedTimestamps = nullptr;
  HVT_DEVICE_FUNCTIONS(HVT_MEMBER)
};

// An object of a device, which is destroyed with its owner.
template <class Handle, auto Destroy>
class Owned {
 public:
  explicit Owned(const Driver& driver) : driver_(driver) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (handle_ != VK_NULL_HANDLE) (driver_.*Destroy)(driver_.device, handle_, nullptr);
  }

  template <class Create, class Info>
  bool create(Create create_function, const Info& info) {
    Handle made = VK_NULL_HANDLE;
    if (create_function(driver_.device, &info, nullptr, &made) != VK_SUCCESS) return false;
    handle_ = made;
    return true;
  }
  Handle get() const { return handle_; }

 private:
  const Driver& driver_;
  Handle handle_ = VK_NULL_HANDLE;
};

using OwnedCommandPool = Owned<VkCommandPool, &Driver::DestroyCommandPool>;
using OwnedQueryPool = Owned<VkQueryPool, &Driver::DestroyQueryPool>;

// What the layer keeps for some handles. Any thread; a value lives until the program destroys its object.
template <class Key, class Value>
class HandleTable {
 public:
  Value& add(Key key, std::unique_ptr<Value> value) {
    const std::unique_lock lock(mutex_);
    return *(values_[key] = std::move(value));
  }
  // Null if there is none.
  Value* find(Key key) {
    const std::shared_lock lock(mutex_);
    const auto found = values_.find(key);
    return found != values_.end() ? found->second.get() : nullptr;
  }
  std::unique_ptr<Value> take(Key key) {
    const std::unique_lock lock(mutex_);
    auto entry = values_.extract(key);
    return entry ? std::move(entry.mapped()) : nullptr;
  }

 private:
  std::shared_mutex mutex_;
  std::unordered_map<Key, std::unique_ptr<Value>> values_;
};

// An instance's physical devices start with the same pointer as it does, and so do a device's queues and
// command buffers.
template <class Handle>
const void* family_of(Handle handle) {
  return *reinterpret_cast<const void* const*>(handle);
}

// The first struct of that type in a pNext chain, or null.
template <class Struct>
const Struct* find_in_chain(const void* chain, VkStructureType type) {
  const auto* link = static_cast<const VkBaseInStructure*>(chain);
  while (link != nullptr && link->sType != type) link = link->pNext;
  return reinterpret_cast<const Struct*>(link);
}

}  // namespace hvtrace::vulkan
