#include "vulkan/device.hpp"
#include "vulkan/hooks.hpp"

namespace hvtrace::vulkan {
namespace {

Labels& labels_of(VkCommandBuffer commands) { return *device_of(commands).labels; }

void add_edge(VkCommandBuffer commands, Edge edge, const VkDebugUtilsLabelEXT& label) {
  Device& device = device_of(commands);
  device.labels->add_edge(
      commands, edge,
      device.gpu.source().event(label_shape(), label.pLabelName != nullptr ? label.pLabelName : ""));
}

void enter_subpass(VkCommandBuffer commands, uint32_t views, bool will_suspend = false) {
  LabelledBuffer* buffer = labels_of(commands).find(commands);
  if (buffer == nullptr) return;
  buffer->views = views;
  buffer->will_suspend = will_suspend;
}

void enter_subpass(VkCommandBuffer commands, VkSubpassContents contents) {
  enter_subpass(commands, contents == VK_SUBPASS_CONTENTS_SECONDARY_COMMAND_BUFFERS
                              ? 0
                              : labels_of(commands).most_views());
}

void enter_subpass(VkCommandBuffer commands, const VkRenderingInfo& info) {
  enter_subpass(
      commands,
      (info.flags & VK_RENDERING_CONTENTS_SECONDARY_COMMAND_BUFFERS_BIT) != 0 ? 0 : views_in(info.viewMask),
      (info.flags & VK_RENDERING_SUSPENDING_BIT) != 0);
}

void leave_pass(VkCommandBuffer commands) {
  if (LabelledBuffer* buffer = labels_of(commands).find(commands))
    buffer->views = buffer->will_suspend ? 0 : 1;
}

// Calls the function below. A label's can be missing there, since it does nothing.
template <auto Function, class Handle, class... Arguments>
void call_below(Handle handle, Arguments... arguments) {
  if (const auto function = device_of(handle).driver.*Function) function(handle, arguments...);
}

template <auto Function>
constexpr auto kEndPass = [](VkCommandBuffer commands, auto... rest) {
  leave_pass(commands);
  call_below<Function>(commands, rest...);
};

}  // namespace

const Hooks& label_hooks() {
  static const auto* const hooks = new Hooks{
      HVT_HOOK(CreateCommandPool,
               [](VkDevice handle, const VkCommandPoolCreateInfo* info, auto allocator, VkCommandPool* pool) {
                 Device& device = device_of(handle);
                 const VkResult result = device.driver.CreateCommandPool(handle, info, allocator, pool);
                 if (result == VK_SUCCESS) device.labels->add_pool(*pool, *info);
                 return result;
               }),
      HVT_HOOK(DestroyCommandPool,
               [](VkDevice handle, VkCommandPool pool, auto allocator) {
                 device_of(handle).labels->remove_pool(pool);
                 call_below<&Driver::DestroyCommandPool>(handle, pool, allocator);
               }),
      HVT_HOOK(AllocateCommandBuffers,
               [](VkDevice handle, const VkCommandBufferAllocateInfo* info, VkCommandBuffer* buffers) {
                 Device& device = device_of(handle);
                 const VkResult result = device.driver.AllocateCommandBuffers(handle, info, buffers);
                 if (result == VK_SUCCESS) device.labels->add_buffers(*info, buffers);
                 return result;
               }),
      HVT_HOOK(FreeCommandBuffers,
               [](VkDevice handle, VkCommandPool pool, uint32_t count, const VkCommandBuffer* buffers) {
                 for (VkCommandBuffer commands : std::span(buffers, count))
                   device_of(handle).labels->remove_buffer(commands);
                 call_below<&Driver::FreeCommandBuffers>(handle, pool, count, buffers);
               }),
      HVT_HOOK(BeginCommandBuffer,
               [](VkCommandBuffer commands, const VkCommandBufferBeginInfo* info) {
                 labels_of(commands).begin(commands, *info);
                 return device_of(commands).driver.BeginCommandBuffer(commands, info);
               }),
      HVT_HOOK(CmdExecuteCommands,
               [](VkCommandBuffer commands, uint32_t count, const VkCommandBuffer* buffers) {
                 for (VkCommandBuffer secondary : std::span(buffers, count))
                   labels_of(commands).execute(commands, secondary);
                 call_below<&Driver::CmdExecuteCommands>(commands, count, buffers);
               }),

      HVT_HOOK(CreateRenderPass,
               [](VkDevice handle, const VkRenderPassCreateInfo* info, auto... rest) {
                 if (const auto* views = find_in_chain<VkRenderPassMultiviewCreateInfo>(
                         info->pNext, VK_STRUCTURE_TYPE_RENDER_PASS_MULTIVIEW_CREATE_INFO)) {
                   for (const uint32_t mask : std::span(views->pViewMasks, views->subpassCount))
                     device_of(handle).labels->add_subpass(mask);
                 }
                 return device_of(handle).driver.CreateRenderPass(handle, info, rest...);
               }),
      HVT_HOOK(CreateRenderPass2,
               [](VkDevice handle, const VkRenderPassCreateInfo2* info, auto... rest) {
                 for (const VkSubpassDescription2& subpass : std::span(info->pSubpasses, info->subpassCount))
                   device_of(handle).labels->add_subpass(subpass.viewMask);
                 return device_of(handle).driver.CreateRenderPass2(handle, info, rest...);
               }),
      HVT_HOOK(CmdBeginRenderPass,
               [](VkCommandBuffer commands, auto pass, VkSubpassContents contents) {
                 enter_subpass(commands, contents);
                 call_below<&Driver::CmdBeginRenderPass>(commands, pass, contents);
               }),
      HVT_HOOK(CmdBeginRenderPass2,
               [](VkCommandBuffer commands, auto pass, const VkSubpassBeginInfo* begin) {
                 enter_subpass(commands, begin->contents);
                 call_below<&Driver::CmdBeginRenderPass2>(commands, pass, begin);
               }),
      HVT_HOOK(CmdNextSubpass,
               [](VkCommandBuffer commands, VkSubpassContents contents) {
                 enter_subpass(commands, contents);
                 call_below<&Driver::CmdNextSubpass>(commands, contents);
               }),
      HVT_HOOK(CmdNextSubpass2,
               [](VkCommandBuffer commands, const VkSubpassBeginInfo* begin, auto end) {
                 enter_subpass(commands, begin->contents);
                 call_below<&Driver::CmdNextSubpass2>(commands, begin, end);
               }),
      HVT_HOOK(CmdBeginRendering,
               [](VkCommandBuffer commands, const VkRenderingInfo* info) {
                 enter_subpass(commands, *info);
                 call_below<&Driver::CmdBeginRendering>(commands, info);
               }),
      HVT_HOOK(CmdEndRenderPass, kEndPass<&Driver::CmdEndRenderPass>),
      HVT_HOOK(CmdEndRenderPass2, kEndPass<&Driver::CmdEndRenderPass2>),
      HVT_HOOK(CmdEndRendering, kEndPass<&Driver::CmdEndRendering>),

      HVT_HOOK(CmdBeginDebugUtilsLabelEXT,
               [](VkCommandBuffer commands, const VkDebugUtilsLabelEXT* label) {
                 call_below<&Driver::CmdBeginDebugUtilsLabelEXT>(commands, label);
                 add_edge(commands, Edge::kBegin, *label);
               }),
      HVT_HOOK(CmdInsertDebugUtilsLabelEXT,
               [](VkCommandBuffer commands, const VkDebugUtilsLabelEXT* label) {
                 call_below<&Driver::CmdInsertDebugUtilsLabelEXT>(commands, label);
                 add_edge(commands, Edge::kBoth, *label);
               }),
      HVT_HOOK(CmdEndDebugUtilsLabelEXT,
               [](VkCommandBuffer commands) {
                 labels_of(commands).add_edge(commands, Edge::kEnd, nullptr);
                 call_below<&Driver::CmdEndDebugUtilsLabelEXT>(commands);
               }),
      HVT_HOOK(QueueBeginDebugUtilsLabelEXT,
               [](VkQueue handle, const VkDebugUtilsLabelEXT* label) {
                 call_below<&Driver::QueueBeginDebugUtilsLabelEXT>(handle, label);
                 if (Queue* queue = device_of(handle).queue(handle)) queue->begin_label(label->pLabelName);
               }),
      HVT_HOOK(QueueEndDebugUtilsLabelEXT,
               [](VkQueue handle) {
                 if (Queue* queue = device_of(handle).queue(handle)) queue->end_label();
                 call_below<&Driver::QueueEndDebugUtilsLabelEXT>(handle);
               }),
  };
  return *hooks;
}

}  // namespace hvtrace::vulkan
