// A logical device, and what the layer enables in it.
#pragma once

#include "vulkan/queue.hpp"

namespace hvtrace::vulkan {

// A program's VkDeviceCreateInfo, with the extensions that the layer needs where the driver has them.
class DeviceRequest {
 public:
  DeviceRequest(const InstanceDriver& instance, VkPhysicalDevice physical, const VkDeviceCreateInfo& given);
  DeviceRequest(const DeviceRequest&) = delete;
  DeviceRequest& operator=(const DeviceRequest&) = delete;

  VkDeviceCreateInfo info;
  std::vector<VkQueueFamilyProperties> families;
  bool calibrates = false;
  bool resets_on_host = false;

 private:
  bool enable(const char* extension);
  void enable_host_reset();

  std::vector<VkExtensionProperties> offered_;
  std::vector<const char*> extensions_;
  VkPhysicalDeviceHostQueryResetFeatures host_reset_{};
};

// Any thread.
class Device {
 public:
  Device(const Driver& made, const InstanceDriver& instance, VkPhysicalDevice physical,
         const DeviceRequest& request);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  void add_queue(VkQueue handle, uint32_t family, uint32_t index);
  // Null for a queue that the program did not get through this layer.
  Queue* queue(VkQueue handle) { return queues_->find(handle); }

  const Driver driver;
  Gpu& gpu;
  std::unique_ptr<Labels> labels;  // Null unless the program has enabled them.

 private:
  std::vector<Queue::Config> families_;
  std::mutex adding_;
  std::unique_ptr<HandleTable<VkQueue, Queue>> queues_ = std::make_unique<HandleTable<VkQueue, Queue>>();
};

// By family_of(). Never destroyed, since threads may submit while the process exits.
HandleTable<const void*, Device>& devices();

template <class Handle>
Device& device_of(Handle handle) {
  return *devices().find(family_of(handle));
}

}  // namespace hvtrace::vulkan
