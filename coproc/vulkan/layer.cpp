// The entry points of a Vulkan layer, and the making of instances and devices.
#include <dlfcn.h>

#include <algorithm>

#include "vulkan/device.hpp"
#include "vulkan/hooks.hpp"

// By this, one copy of the layer knows another.
extern "C" HVT_API void hvtrace_vulkan_layer() {}

namespace hvtrace::vulkan {
namespace {

// By family_of().
HandleTable<const void*, InstanceDriver>& instances() {
  static auto* const all = new HandleTable<const void*, InstanceDriver>;
  return *all;
}

// What the loader has put into a create info's chain for that purpose, or null. Layers are meant to change
// it.
template <class LoaderInfo>
LoaderInfo* loader_info(const void* chain, VkStructureType type, VkLayerFunction purpose) {
  const auto* info = find_in_chain<LoaderInfo>(chain, type);
  while (info != nullptr && info->function != purpose) info = find_in_chain<LoaderInfo>(info->pNext, type);
  return const_cast<LoaderInfo*>(info);
}

bool is_a_copy_of_this_layer(PFN_vkGetInstanceProcAddr function) {
  Dl_info place{};
  if (::dladdr(reinterpret_cast<void*>(function), &place) == 0) return false;
  const std::unique_ptr<void, int (*)(void*)> library(::dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD),
                                                      ::dlclose);
  return library && ::dlsym(library.get(), "hvtrace_vulkan_layer") != nullptr;
}

// Each link leads to the next layer. Returns ours, and leaves the loader's list at the next layer's. If this
// layer is in the chain again, under any name, that one is taken out, so that nothing is timed twice.
template <class Link>
Link take_link(Link*& first) {
  for (Link* link = first; link != nullptr; link = link->pNext) {
    while (link->pNext != nullptr && is_a_copy_of_this_layer(link->pfnNextGetInstanceProcAddr))
      *link = *link->pNext;
  }
  return *std::exchange(first, first->pNext);
}

VkResult create_instance(const VkInstanceCreateInfo* given, const VkAllocationCallbacks* allocator,
                         VkInstance* made) {
  auto* links = loader_info<VkLayerInstanceCreateInfo>(
      given->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO, VK_LAYER_LINK_INFO);
  if (links == nullptr) return VK_ERROR_INITIALIZATION_FAILED;
  const PFN_vkGetInstanceProcAddr find = take_link(links->u.pLayerInfo).pfnNextGetInstanceProcAddr;

  std::vector<const char*> extensions(given->ppEnabledExtensionNames,
                                      given->ppEnabledExtensionNames + given->enabledExtensionCount);
  const auto has = [&](std::string_view name) { return std::ranges::count(extensions, name) > 0; };
  // The extensions that the layer enables in devices need this one. The loader has it for any driver.
  const bool has_core_1_1 =
      given->pApplicationInfo != nullptr && given->pApplicationInfo->apiVersion >= VK_API_VERSION_1_1;
  if (!has_core_1_1 && !has(VK_KHR_GET_PHYSICAL_DEVICE_PROPERTIES_2_EXTENSION_NAME))
    extensions.push_back(VK_KHR_GET_PHYSICAL_DEVICE_PROPERTIES_2_EXTENSION_NAME);
  VkInstanceCreateInfo info = *given;
  info.enabledExtensionCount = static_cast<uint32_t>(extensions.size());
  info.ppEnabledExtensionNames = extensions.data();

  const VkResult result =
      reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"))(&info, allocator, made);
  if (result != VK_SUCCESS) return result;
  instances().add(family_of(*made), std::make_unique<InstanceDriver>(*made, find)).has_labels =
      has(VK_EXT_DEBUG_UTILS_EXTENSION_NAME);
  return result;
}

void destroy_instance(VkInstance handle, const VkAllocationCallbacks* allocator) {
  if (handle != VK_NULL_HANDLE) instances().take(family_of(handle))->DestroyInstance(handle, allocator);
}

VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo* given,
                       const VkAllocationCallbacks* allocator, VkDevice* made) {
  constexpr VkStructureType kType = VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO;
  auto* links = loader_info<VkLayerDeviceCreateInfo>(given->pNext, kType, VK_LAYER_LINK_INFO);
  const auto* adoption = loader_info<VkLayerDeviceCreateInfo>(given->pNext, kType, VK_LOADER_DATA_CALLBACK);
  const InstanceDriver* instance = instances().find(family_of(physical));
  if (links == nullptr || adoption == nullptr || instance == nullptr) return VK_ERROR_INITIALIZATION_FAILED;
  const VkLayerDeviceLink link = take_link(links->u.pLayerInfo);

  const DeviceRequest request(*instance, physical, *given);
  const auto create = reinterpret_cast<PFN_vkCreateDevice>(
      link.pfnNextGetInstanceProcAddr(instance->instance, "vkCreateDevice"));
  const VkResult result = create(physical, &request.info, allocator, made);
  if (result != VK_SUCCESS) return result;
  const Driver driver(*made, link.pfnNextGetDeviceProcAddr, adoption->u.pfnSetDeviceLoaderData, *instance);
  devices().add(family_of(*made), std::make_unique<Device>(driver, *instance, physical, request));
  // Each time, since the driver may have been unloaded and loaded again.
  coproc::Source::close_all_at_exit();
  return result;
}

void destroy_device(VkDevice handle, const VkAllocationCallbacks* allocator) {
  if (handle == VK_NULL_HANDLE) return;
  const PFN_vkDestroyDevice destroy = device_of(handle).driver.DestroyDevice;
  devices().take(family_of(handle)).reset();
  destroy(handle, allocator);
}

// The layer's version of a function that is there below it, or else that function.
PFN_vkVoidFunction hook_for(std::string_view name, bool has_labels, PFN_vkVoidFunction below) {
  if (below == nullptr) return nullptr;
  const std::string_view in_core = name.ends_with("KHR") ? name.substr(0, name.size() - 3) : name;
  for (const Hooks* hooks : {&queue_hooks(), has_labels ? &label_hooks() : &queue_hooks()}) {
    for (const std::string_view key : {name, in_core}) {
      if (const auto found = hooks->find(key); found != hooks->end()) return found->second;
    }
  }
  return below;
}

PFN_vkVoidFunction find_for_device(VkDevice handle, const char* name) {
  static const auto* const own =
      new Hooks{HVT_HOOK(GetDeviceProcAddr, find_for_device), HVT_HOOK(DestroyDevice, destroy_device)};
  if (const auto found = own->find(name); found != own->end()) return found->second;
  const Device& device = device_of(handle);
  return hook_for(name, device.labels != nullptr, device.driver.find(handle, name));
}

PFN_vkVoidFunction find_for_instance(VkInstance handle, const char* name) {
  static const auto* const own = new Hooks{HVT_HOOK(GetInstanceProcAddr, find_for_instance),
                                           HVT_HOOK(GetDeviceProcAddr, find_for_device),
                                           HVT_HOOK(CreateInstance, create_instance),
                                           HVT_HOOK(DestroyInstance, destroy_instance),
                                           HVT_HOOK(CreateDevice, create_device),
                                           HVT_HOOK(DestroyDevice, destroy_device)};
  if (const auto found = own->find(name); found != own->end()) return found->second;
  const InstanceDriver* instance = handle != VK_NULL_HANDLE ? instances().find(family_of(handle)) : nullptr;
  return instance != nullptr ? hook_for(name, instance->has_labels, instance->find(handle, name)) : nullptr;
}

}  // namespace
}  // namespace hvtrace::vulkan

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" HVT_API VkResult vkNegotiateLoaderLayerInterfaceVersion(VkNegotiateLayerInterface* version) {
  constexpr uint32_t kVersion = 2;
  if (version == nullptr || version->loaderLayerInterfaceVersion < kVersion)
    return VK_ERROR_INITIALIZATION_FAILED;
  version->loaderLayerInterfaceVersion = kVersion;
  version->pfnGetInstanceProcAddr = hvtrace::vulkan::find_for_instance;
  version->pfnGetDeviceProcAddr = hvtrace::vulkan::find_for_device;
  version->pfnGetPhysicalDeviceProcAddr = nullptr;
  return VK_SUCCESS;
}
