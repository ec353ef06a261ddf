#include "vulkan/device.hpp"
#include "vulkan/hooks.hpp"

namespace hvtrace::vulkan {
namespace {

using Place = LabelledBuffer::Place;

Labels& labels_of(VkCommandBuffer commands) { return *device_of(commands).labels; }

void add_edge(VkCommandBuffer commands, Edge edge, const VkDebugUtilsLabelEXT& label) {
  Device& device = device_of(commands);
  device.labels->add_edge(
      commands, edge,
      device.gpu.source().event(label_shape(), label.pLabelName != nullptr ? label.pLabelName : ""));
}

void move_to(VkCommandBuffer commands, Place place, bool will_suspend = false) {
  LabelledBuffer* buffer = labels_of(commands).find(commands);
  if (buffer == nullptr) return;
  const bool suspends = std::exchange(buffer->will_suspend, will_suspend) && place == Place::kOutside;
  buffer->place = suspends ? Place::kNoTimestamps : place;
}

Place place_for(VkSubpassContents contents) {
  return contents == VK_SUBPASS_CONTENTS_SECONDARY_COMMAND_BUFFERS ? Place::kNoTimestamps
                                                                   : Place::kInRenderPass;
}

// Calls the function below. A label's can be missing there, since it does nothing.
template <auto Function, class Handle, class... Arguments>
void call_below(Handle handle, Arguments... arguments) {
  if (const auto function = device_of(handle).driver.*Function) function(handle, arguments...);
}

}  // namespace

// `place` may use the parameters, of which the first is `commands`.
#define PASS_HOOK(Name, parameters, arguments, ...) \
  HVT_HOOK(Name, [] parameters {                    \
    move_to(commands, __VA_ARGS__);                 \
    call_below<&Driver::Name> arguments;            \
  })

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
                 labels_of(commands).begin(commands, info->flags);
                 return device_of(commands).driver.BeginCommandBuffer(commands, info);
               }),
      HVT_HOOK(CmdExecuteCommands,
               [](VkCommandBuffer commands, uint32_t count, const VkCommandBuffer* buffers) {
                 for (VkCommandBuffer secondary : std::span(buffers, count))
                   labels_of(commands).execute(commands, secondary);
                 call_below<&Driver::CmdExecuteCommands>(commands, count, buffers);
               }),

      PASS_HOOK(CmdBeginRenderPass, (VkCommandBuffer commands, auto pass, VkSubpassContents contents),
                (commands, pass, contents), place_for(contents)),
      PASS_HOOK(CmdBeginRenderPass2, (VkCommandBuffer commands, auto pass, const VkSubpassBeginInfo* begin),
                (commands, pass, begin), place_for(begin->contents)),
      PASS_HOOK(CmdNextSubpass, (VkCommandBuffer commands, VkSubpassContents contents), (commands, contents),
                place_for(contents)),
      PASS_HOOK(CmdNextSubpass2, (VkCommandBuffer commands, const VkSubpassBeginInfo* begin, auto end),
                (commands, begin, end), place_for(begin->contents)),
      PASS_HOOK(CmdBeginRendering, (VkCommandBuffer commands, const VkRenderingInfo* info), (commands, info),
                (info->flags & VK_RENDERING_CONTENTS_SECONDARY_COMMAND_BUFFERS_BIT) != 0
                    ? Place::kNoTimestamps
                    : Place::kInRenderPass,
                (info->flags & VK_RENDERING_SUSPENDING_BIT) != 0),
      PASS_HOOK(CmdEndRenderPass, (VkCommandBuffer commands), (commands), Place::kOutside),
      PASS_HOOK(CmdEndRenderPass2, (VkCommandBuffer commands, auto end), (commands, end), Place::kOutside),
      PASS_HOOK(CmdEndRendering, (VkCommandBuffer commands), (commands), Place::kOutside),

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
