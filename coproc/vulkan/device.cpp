#include "vulkan/device.hpp"

#include <algorithm>
#include <string_view>

namespace hvtrace::vulkan {
namespace {

// The answer of a function that is called once for the count and again for the items.
template <class Item, class List, class... Arguments>
std::vector<Item> listed(List list, Arguments... arguments) {
  uint32_t count = 0;
  list(arguments..., &count, nullptr);
  std::vector<Item> items(count);
  list(arguments..., &count, items.data());
  items.resize(count);
  return items;
}

bool can_copy_queries(const VkQueueFamilyProperties& family) {
  return (family.queueFlags & (VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT)) != 0;
}

VkPhysicalDeviceProperties properties_of(const InstanceDriver& instance, VkPhysicalDevice physical) {
  VkPhysicalDeviceProperties properties{};
  instance.GetPhysicalDeviceProperties(physical, &properties);
  return properties;
}

Gpu& gpu_of(const InstanceDriver& instance, VkPhysicalDevice physical, const DeviceRequest& request) {
  const VkPhysicalDeviceProperties own = properties_of(instance, physical);
  const auto all = listed<VkPhysicalDevice>(instance.EnumeratePhysicalDevices, instance.instance);
  const auto equals =
      std::count_if(all.begin(), std::ranges::find(all, physical), [&](VkPhysicalDevice other) {
        return std::string_view(properties_of(instance, other).deviceName) == own.deviceName;
      });
  // All queues read one counter, of which some may show fewer bits.
  uint32_t bits = 64;
  for (const VkQueueFamilyProperties& family : request.families) {
    if (family.timestampValidBits != 0) bits = std::min(bits, family.timestampValidBits);
  }
  const float period = own.limits.timestampPeriod;
  return Gpu::named(
      coproc::distinct_name(std::string("Vulkan ") + own.deviceName, static_cast<size_t>(equals)),
      period > 0 ? period : 1, bits);
}

std::string kind_of(const VkQueueFamilyProperties& family) {
  constexpr VkQueueFlags kVideo = 0x20 | 0x40;  // Decoding and encoding, which older headers lack.
  const VkQueueFlags flags = family.queueFlags;
  return (flags & VK_QUEUE_GRAPHICS_BIT) != 0  ? "graphics"
         : (flags & VK_QUEUE_COMPUTE_BIT) != 0 ? "compute"
         : (flags & kVideo) != 0               ? "video"
                                               : "transfer";
}

uint32_t memory_types_with(const VkPhysicalDeviceMemoryProperties& memory, VkMemoryPropertyFlags flags) {
  uint32_t types = 0;
  for (uint32_t type = 0; type < memory.memoryTypeCount; ++type)
    types |= (memory.memoryTypes[type].propertyFlags & flags) == flags ? 1U << type : 0;
  return types;
}

}  // namespace

DeviceRequest::DeviceRequest(const InstanceDriver& instance, VkPhysicalDevice physical,
                             const VkDeviceCreateInfo& given)
    : info(given),
      families(listed<VkQueueFamilyProperties>(instance.GetPhysicalDeviceQueueFamilyProperties, physical)),
      offered_(listed<VkExtensionProperties>(instance.EnumerateDeviceExtensionProperties, physical, nullptr)),
      extensions_(given.ppEnabledExtensionNames,
                  given.ppEnabledExtensionNames + given.enabledExtensionCount) {
  calibrates = enable("VK_EXT_calibrated_timestamps") || enable("VK_KHR_calibrated_timestamps");
  const auto needs_host = [&](const VkDeviceQueueCreateInfo& queue) {
    return queue.queueFamilyIndex < families.size() && !can_copy_queries(families[queue.queueFamilyIndex]);
  };
  if (std::ranges::any_of(std::span(info.pQueueCreateInfos, info.queueCreateInfoCount), needs_host))
    enable_host_reset();
  info.enabledExtensionCount = static_cast<uint32_t>(extensions_.size());
  info.ppEnabledExtensionNames = extensions_.data();
}

bool DeviceRequest::enable(const char* extension) {
  const auto is_it = [wanted = std::string_view(extension)](const char* name) { return name == wanted; };
  if (std::ranges::any_of(extensions_, is_it)) return true;
  if (std::ranges::none_of(offered_, is_it, &VkExtensionProperties::extensionName)) return false;
  extensions_.push_back(extension);
  return true;
}

// A feature can be named only once in the chain, and the program's structs are not ours to change.
void DeviceRequest::enable_host_reset() {
  const auto* own = find_in_chain<VkPhysicalDeviceHostQueryResetFeatures>(
      info.pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_HOST_QUERY_RESET_FEATURES);
  const auto* core = find_in_chain<VkPhysicalDeviceVulkan12Features>(
      info.pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
  if (own != nullptr || core != nullptr) {
    resets_on_host = (own != nullptr ? own->hostQueryReset : core->hostQueryReset) != VK_FALSE;
  } else if (enable(VK_EXT_HOST_QUERY_RESET_EXTENSION_NAME)) {
    host_reset_ = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_HOST_QUERY_RESET_FEATURES, const_cast<void*>(info.pNext),
                   VK_TRUE};
    info.pNext = &host_reset_;
    resets_on_host = true;
  }
}

Device::Device(const Driver& made, const InstanceDriver& instance, VkPhysicalDevice physical,
               const DeviceRequest& request)
    : driver(made), gpu(gpu_of(instance, physical, request)) {
  VkPhysicalDeviceMemoryProperties memory{};
  instance.GetPhysicalDeviceMemoryProperties(physical, &memory);
  const auto* group = find_in_chain<VkDeviceGroupDeviceCreateInfo>(
      request.info.pNext, VK_STRUCTURE_TYPE_DEVICE_GROUP_DEVICE_CREATE_INFO);
  const bool on_cpu = properties_of(instance, physical).deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  std::vector<bool> labels_are_timed;
  for (const VkQueueFamilyProperties& family : request.families) {
    const bool copies = can_copy_queries(family);
    const char* untimed = group != nullptr && group->physicalDeviceCount > 1 ? "a device group is not timed"
                          : family.timestampValidBits == 0                   ? "the queue has no timestamps"
                          : copies || (request.resets_on_host && driver.ResetQueryPool != nullptr)
                              ? nullptr
                              : "the queue needs the feature hostQueryReset";
    const auto index = static_cast<uint32_t>(families_.size());
    families_.push_back({kind_of(family) + " queue " + std::to_string(index),
                         {index, copies ? Readback::kCopy : Readback::kHost, instance.has_labels, on_cpu,
                          memory_types_with(memory, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
                                                        VK_MEMORY_PROPERTY_HOST_COHERENT_BIT),
                          memory_types_with(memory, VK_MEMORY_PROPERTY_HOST_CACHED_BIT)},
                         untimed});
    labels_are_timed.push_back(copies && untimed == nullptr);
  }
  if (instance.has_labels) labels = std::make_unique<Labels>(driver, labels_are_timed);
  if (request.calibrates && driver.GetCalibratedTimestamps != nullptr) gpu.add_clock_reader(driver);
}

// The last reading of the clock then comes after the last batch.
Device::~Device() {
  queues_.reset();
  gpu.remove_clock_reader(driver);
}

void Device::add_queue(VkQueue handle, uint32_t family, uint32_t index) {
  const std::lock_guard lock(adding_);
  if (handle == VK_NULL_HANDLE || family >= families_.size() || queue(handle) != nullptr) return;
  Queue::Config config = families_[family];
  config.name += "." + std::to_string(index);
  queues_->add(handle, std::make_unique<Queue>(handle, driver, gpu, labels.get(), config));
}

HandleTable<const void*, Device>& devices() {
  static auto* const all = new HandleTable<const void*, Device>;
  return *all;
}

}  // namespace hvtrace::vulkan
