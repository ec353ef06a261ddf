// It has no shader. Each of its commands is a submission that fills a buffer, and a label names it.
#include "check/vulkan_context.hpp"

namespace hvtrace::check {
namespace {

VkPhysicalDeviceProperties properties_of(VkPhysicalDevice device) {
  VkPhysicalDeviceProperties properties{};
  vkGetPhysicalDeviceProperties(device, &properties);
  return properties;
}

class VulkanWorkload {
 public:
  std::string name() const { return properties_.deviceName; }

  void round() const {
    VkQueue queue = device_.queues.front().handle;
    submit(queue, {upload_});
    for (int i = 0; i < kKernelsInRound; ++i) submit(queue, {kernel_});
    submit(queue, {download_});
    REQUIRE(vkQueueWaitIdle(queue));
  }

 private:
  VkCommandBuffer labelled(const char* name) const {
    return device_.recorded(device_.queues.front(), [&](VkCommandBuffer commands) {
      const VkDebugUtilsLabelEXT label = label_named(name);
      instance_.begin_label(commands, &label);
      device_.fill(commands, 2);
      instance_.end_label(commands);
    });
  }

  VulkanInstance instance_;
  VkPhysicalDevice physical_ = instance_.devices().front();
  VkPhysicalDeviceProperties properties_ = properties_of(physical_);
  // A fill then takes a CPU about as long as a GPU.
  VulkanDevice device_{physical_,
                       VkDeviceSize{properties_.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU ? 1U : 128U} << 20};
  VkCommandBuffer upload_ = labelled("check_upload");
  VkCommandBuffer kernel_ = labelled("check_kernel");
  VkCommandBuffer download_ = labelled("check_download");
};

}  // namespace
}  // namespace hvtrace::check

int main(int argc, char** argv) {
  return hvtrace::check::run_workload<hvtrace::check::VulkanWorkload>(argc, argv);
}
