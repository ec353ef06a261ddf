// A Vulkan layer that lies between hvtrace's and lavapipe, and makes that look like a real GPU. $ODD_GPU has
// any of:
//   clock         Its counter has a period of 52.08 ns and 36 bits, and wraps 150 ms after the first device
//   is made. uncalibrated  It has no calibrated timestamps. lying         Its calibrated timestamps are five
//   seconds off. queues        It has two queues for graphics, one for transfers alone, and one with no
//   timestamps.
// It serves one instance and one device at a time.
#include <vulkan/vk_layer.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "base/machine_clock.hpp"
#include "odd_clock.h"

namespace {

using namespace std::chrono_literals;

constexpr double kPeriod = 52.08;
constexpr uint32_t kValidBits = 36;
constexpr auto kTicksInNanosecond = static_cast<uint32_t>((uint64_t{1} << 37) / kPeriod);

bool is_odd(const char* way) {
  const char* ways = std::getenv("ODD_GPU");
  return ways != nullptr && std::strstr(ways, way) != nullptr;
}

// The loader keeps a pointer of its own at the start of each.
struct FakeQueue {
  const void* loaders = nullptr;
};

struct Below {
  VkInstance instance = VK_NULL_HANDLE;
  VkDevice device = VK_NULL_HANDLE;
  PFN_vkGetInstanceProcAddr find_for_instance = nullptr;
  PFN_vkGetDeviceProcAddr find_for_device = nullptr;
  std::map<std::string, PFN_vkVoidFunction> of_instance;
  uint64_t clock_offset = 0;

  std::mutex mutex;
  VkQueue queue = VK_NULL_HANDLE;
  std::array<FakeQueue, 4> fake_queues;
  VkDescriptorSetLayout set_layout = VK_NULL_HANDLE;
  VkPipelineLayout layout = VK_NULL_HANDLE;
  VkPipeline pipeline = VK_NULL_HANDLE;
  VkDescriptorPool sets = VK_NULL_HANDLE;
  std::map<VkBuffer, VkDescriptorSet> set_of_buffer;
};

Below& below() {
  static auto* const state = new Below;
  return *state;
}

#define OF_INSTANCE(Name) reinterpret_cast<PFN_vk##Name>(below().of_instance.at("vk" #Name))
#define OF_DEVICE(Name) reinterpret_cast<PFN_vk##Name>(below().find_for_device(below().device, "vk" #Name))

uint64_t ticks_at(uint64_t nanoseconds) {
  return static_cast<uint64_t>(hvtrace::Int128{nanoseconds} * kTicksInNanosecond >> 37);
}
uint64_t odd_time(uint64_t nanoseconds) {
  if (!is_odd("clock")) return nanoseconds;
  return (ticks_at(nanoseconds) + below().clock_offset) % (uint64_t{1} << kValidBits);
}

template <class LoaderInfo>
auto take_link(const void* chain, VkStructureType type) {
  auto* info = static_cast<LoaderInfo*>(const_cast<void*>(chain));
  while (info->sType != type || info->function != VK_LAYER_LINK_INFO)
    info = static_cast<LoaderInfo*>(const_cast<void*>(info->pNext));
  const auto link = *info->u.pLayerInfo;
  info->u.pLayerInfo = link.pNext;
  return link;
}

VkResult create_instance(const VkInstanceCreateInfo* info, const VkAllocationCallbacks* allocator,
                         VkInstance* made) {
  const auto find = below().find_for_instance =
      take_link<VkLayerInstanceCreateInfo>(info->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO)
          .pfnNextGetInstanceProcAddr;
  const VkResult result =
      reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"))(info, allocator, made);
  if (result != VK_SUCCESS) return result;
  below().instance = *made;
  for (const char* name : {"vkGetPhysicalDeviceProperties", "vkGetPhysicalDeviceQueueFamilyProperties",
                           "vkEnumerateDeviceExtensionProperties", "vkCreateDevice"}) {
    below().of_instance[name] = find(*made, name);
  }
  return result;
}

void make_clock_pipeline() {
  Below& own = below();
  const VkDescriptorSetLayoutBinding binding{0, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
                                             VK_SHADER_STAGE_COMPUTE_BIT};
  const VkDescriptorSetLayoutCreateInfo set{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, nullptr, 0,
                                            1, &binding};
  OF_DEVICE(CreateDescriptorSetLayout)(own.device, &set, nullptr, &own.set_layout);
  const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0, 16};
  const VkPipelineLayoutCreateInfo layout{
      VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, nullptr, 0, 1, &own.set_layout, 1, &range};
  OF_DEVICE(CreatePipelineLayout)(own.device, &layout, nullptr, &own.layout);
  const VkShaderModuleCreateInfo code{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0,
                                      sizeof kOddClock, kOddClock};
  VkComputePipelineCreateInfo pipeline{VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                       nullptr,
                                       0,
                                       {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, nullptr, 0,
                                        VK_SHADER_STAGE_COMPUTE_BIT, VK_NULL_HANDLE, "main"},
                                       own.layout};
  OF_DEVICE(CreateShaderModule)(own.device, &code, nullptr, &pipeline.stage.module);
  OF_DEVICE(CreateComputePipelines)(own.device, VK_NULL_HANDLE, 1, &pipeline, nullptr, &own.pipeline);
  const VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 256};
  const VkDescriptorPoolCreateInfo pool{
      VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, nullptr, 0, 256, 1, &size};
  OF_DEVICE(CreateDescriptorPool)(own.device, &pool, nullptr, &own.sets);
  own.set_of_buffer.clear();
  if (own.clock_offset == 0)
    own.clock_offset = 0 - ticks_at(static_cast<uint64_t>((hvtrace::absolute_now() + 150ms).count()));
}

VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo* given,
                       const VkAllocationCallbacks* allocator, VkDevice* made) {
  below().find_for_device =
      take_link<VkLayerDeviceCreateInfo>(given->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO)
          .pfnNextGetDeviceProcAddr;
  VkDeviceCreateInfo info = *given;
  VkDeviceQueueCreateInfo queue = info.pQueueCreateInfos[0];
  queue.queueCount = info.queueCreateInfoCount = 1;
  info.pQueueCreateInfos = &queue;
  const VkResult result = OF_INSTANCE(CreateDevice)(physical, &info, allocator, made);
  if (result != VK_SUCCESS) return result;
  below().device = *made;
  OF_DEVICE(GetDeviceQueue)(*made, 0, 0, &below().queue);
  for (FakeQueue& fake : below().fake_queues) fake.loaders = *reinterpret_cast<const void* const*>(*made);
  if (is_odd("clock")) make_clock_pipeline();
  return result;
}

void list_families(VkPhysicalDevice physical, uint32_t* count, VkQueueFamilyProperties* families) {
  uint32_t one = 1;
  VkQueueFamilyProperties real{};
  OF_INSTANCE(GetPhysicalDeviceQueueFamilyProperties)(physical, &one, &real);
  if (is_odd("clock")) real.timestampValidBits = kValidBits;
  std::vector all{real};
  if (is_odd("queues")) {
    all = {real, real, real};
    all[0].queueCount = 2;
    all[1].queueFlags = VK_QUEUE_TRANSFER_BIT;
    all[2].timestampValidBits = 0;
  }
  *count = families != nullptr ? std::min(*count, static_cast<uint32_t>(all.size()))
                               : static_cast<uint32_t>(all.size());
  if (families != nullptr) std::copy_n(all.begin(), *count, families);
}

VkResult list_extensions(VkPhysicalDevice physical, const char* layer, uint32_t* count,
                         VkExtensionProperties* given) {
  uint32_t room = 1024;
  std::vector<VkExtensionProperties> all(room);
  OF_INSTANCE(EnumerateDeviceExtensionProperties)(physical, layer, &room, all.data());
  all.resize(room);
  std::erase_if(all, [](const auto& one) {
    return is_odd("uncalibrated") && std::strstr(one.extensionName, "calibrated") != nullptr;
  });
  *count = given != nullptr ? std::min(*count, static_cast<uint32_t>(all.size()))
                            : static_cast<uint32_t>(all.size());
  if (given != nullptr) std::copy_n(all.begin(), *count, given);
  return VK_SUCCESS;
}

void copy_results(VkCommandBuffer commands, VkQueryPool pool, uint32_t first, uint32_t count, VkBuffer buffer,
                  VkDeviceSize offset, VkDeviceSize stride, VkQueryResultFlags flags) {
  OF_DEVICE(CmdCopyQueryPoolResults)(commands, pool, first, count, buffer, offset, stride, flags);
  Below& own = below();
  if (!is_odd("clock")) return;
  const std::lock_guard lock(own.mutex);
  VkDescriptorSet& set = own.set_of_buffer[buffer];
  if (set == VK_NULL_HANDLE) {
    const VkDescriptorSetAllocateInfo info{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr, own.sets,
                                           1, &own.set_layout};
    OF_DEVICE(AllocateDescriptorSets)(own.device, &info, &set);
    const VkDescriptorBufferInfo whole{buffer, 0, VK_WHOLE_SIZE};
    const VkWriteDescriptorSet write{VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, nullptr, set,   0, 0, 1,
                                     VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,      nullptr, &whole};
    OF_DEVICE(UpdateDescriptorSets)(own.device, 1, &write, 0, nullptr);
  }
  const struct {
    uint64_t offset;
    uint32_t first_word;
    uint32_t ticks_in_nanosecond;
  } copy{own.clock_offset, static_cast<uint32_t>(offset / sizeof(uint64_t)), kTicksInNanosecond};
  OF_DEVICE(CmdBindPipeline)(commands, VK_PIPELINE_BIND_POINT_COMPUTE, own.pipeline);
  OF_DEVICE(CmdBindDescriptorSets)
  (commands, VK_PIPELINE_BIND_POINT_COMPUTE, own.layout, 0, 1, &set, 0, nullptr);
  OF_DEVICE(CmdPushConstants)(commands, own.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof copy, &copy);
  OF_DEVICE(CmdDispatch)(commands, count, 1, 1);
}

PFN_vkVoidFunction find_for_instance(VkInstance instance, const char* name);
PFN_vkVoidFunction find_for_device(VkDevice device, const char* name);

#define HOOK(Name, ...) \
  { "vk" #Name, reinterpret_cast<PFN_vkVoidFunction>(static_cast<PFN_vk##Name>(__VA_ARGS__)) }
// All the queues are one.
#define QUEUE_HOOK(Name)                                 \
  HOOK(Name, [](VkQueue, auto... arguments) {            \
    const std::lock_guard lock(below().mutex);           \
    return OF_DEVICE(Name)(below().queue, arguments...); \
  })

using Hooks = std::map<std::string_view, PFN_vkVoidFunction>;

const Hooks& device_hooks() {
  static const auto* const hooks = new Hooks{
      HOOK(GetDeviceProcAddr, find_for_device),
      HOOK(CmdCopyQueryPoolResults, copy_results),
      HOOK(CreateBuffer,
           [](VkDevice device, const VkBufferCreateInfo* given, auto... rest) {
             VkBufferCreateInfo info = *given;
             info.usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT;
             return OF_DEVICE(CreateBuffer)(device, &info, rest...);
           }),
      HOOK(GetQueryPoolResults,
           [](VkDevice device, VkQueryPool pool, uint32_t first, uint32_t count, size_t size, void* data,
              auto... rest) {
             const std::lock_guard lock(below().mutex);
             const VkResult result =
                 OF_DEVICE(GetQueryPoolResults)(device, pool, first, count, size, data, rest...);
             for (uint64_t& time : std::span(static_cast<uint64_t*>(data), count)) time = odd_time(time);
             return result;
           }),
      HOOK(GetCalibratedTimestampsEXT,
           [](VkDevice device, uint32_t count, const VkCalibratedTimestampInfoEXT* domains, uint64_t* times,
              uint64_t* deviation) {
             const VkResult result =
                 OF_DEVICE(GetCalibratedTimestampsEXT)(device, count, domains, times, deviation);
             for (uint32_t i = 0; i < count; ++i) {
               if (domains[i].timeDomain == VK_TIME_DOMAIN_DEVICE_EXT)
                 times[i] = odd_time(times[i] + (is_odd("lying") ? 5'000'000'000 : 0));
             }
             return result;
           }),
  };
  return *hooks;
}

const Hooks& queue_hooks() {
  static const auto* const hooks = new Hooks{
      HOOK(GetDeviceQueue,
           [](VkDevice, uint32_t family, uint32_t index, VkQueue* queue) {
             *queue = reinterpret_cast<VkQueue>(&below().fake_queues.at(family == 0 ? index : family + 1));
           }),
      HOOK(CreateCommandPool,
           [](VkDevice device, const VkCommandPoolCreateInfo* given, auto... rest) {
             VkCommandPoolCreateInfo info = *given;
             info.queueFamilyIndex = 0;
             return OF_DEVICE(CreateCommandPool)(device, &info, rest...);
           }),
      QUEUE_HOOK(QueueSubmit),
      QUEUE_HOOK(QueueSubmit2),
      QUEUE_HOOK(QueueWaitIdle),
  };
  return *hooks;
}

PFN_vkVoidFunction find_for_device(VkDevice device, const char* name) {
  const PFN_vkVoidFunction real = below().find_for_device(device, name);
  if (real != nullptr && device_hooks().contains(name)) return device_hooks().at(name);
  return real != nullptr && is_odd("queues") && queue_hooks().contains(name) ? queue_hooks().at(name) : real;
}

PFN_vkVoidFunction find_for_instance(VkInstance instance, const char* name) {
  static const auto* const hooks =
      new Hooks{HOOK(GetInstanceProcAddr, find_for_instance),
                HOOK(CreateInstance, create_instance),
                HOOK(CreateDevice, create_device),
                HOOK(GetPhysicalDeviceQueueFamilyProperties, list_families),
                HOOK(EnumerateDeviceExtensionProperties, list_extensions),
                HOOK(GetPhysicalDeviceProperties,
                     [](VkPhysicalDevice physical, VkPhysicalDeviceProperties* properties) {
                       OF_INSTANCE(GetPhysicalDeviceProperties)(physical, properties);
                       if (is_odd("clock")) properties->limits.timestampPeriod = static_cast<float>(kPeriod);
                     })};
  if (hooks->contains(name)) return hooks->at(name);
  return instance != VK_NULL_HANDLE ? below().find_for_instance(instance, name) : nullptr;
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] VkResult vkNegotiateLoaderLayerInterfaceVersion(
    VkNegotiateLayerInterface* version) {
  version->pfnGetInstanceProcAddr = find_for_instance;
  version->pfnGetDeviceProcAddr = find_for_device;
  return VK_SUCCESS;
}
