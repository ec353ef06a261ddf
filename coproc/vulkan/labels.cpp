#include "vulkan/labels.hpp"

#include <algorithm>

namespace hvtrace::vulkan {

void Labels::add_subpass(uint32_t view_mask) {
  const std::lock_guard lock(mutex_);
  most_views_ = std::max<uint32_t>(most_views_, views_in(view_mask));
}

void Labels::add_pool(VkCommandPool pool, const VkCommandPoolCreateInfo& info) {
  const uint32_t family = info.queueFamilyIndex;
  const bool timed = family < timed_families_.size() && timed_families_[family] &&
                     (info.flags & VK_COMMAND_POOL_CREATE_PROTECTED_BIT) == 0;
  const std::lock_guard lock(mutex_);
  pools_[pool] = {family, timed};
}

void Labels::remove_pool(VkCommandPool pool) {
  std::unique_lock lock(mutex_);
  const auto entry = pools_.extract(pool);
  lock.unlock();
  if (!entry) return;
  for (VkCommandBuffer commands : entry.mapped().buffers) remove_buffer(commands);
}

void Labels::add_buffers(const VkCommandBufferAllocateInfo& info, const VkCommandBuffer* buffers) {
  const std::lock_guard lock(mutex_);
  Pool& pool = pools_[info.commandPool];
  for (VkCommandBuffer commands : std::span(buffers, info.commandBufferCount)) {
    pool.buffers.insert(commands);
    buffers_.add(commands, std::make_unique<LabelledBuffer>(
                               LabelledBuffer{info.commandPool, pool.family,
                                              info.level == VK_COMMAND_BUFFER_LEVEL_SECONDARY, pool.timed}));
  }
}

void Labels::remove_buffer(VkCommandBuffer commands) {
  const std::unique_ptr<LabelledBuffer> buffer = buffers_.take(commands);
  if (!buffer) return;
  clear(*buffer);
  const std::lock_guard lock(mutex_);
  if (const auto pool = pools_.find(buffer->pool); pool != pools_.end()) pool->second.buffers.erase(commands);
}

// The buffer is not pending, so neither are the layer's own that went with it.
void Labels::clear(LabelledBuffer& buffer) {
  if (!buffer.own_blocks.empty()) {
    const std::lock_guard lock(mutex_);
    for (const uint32_t own : buffer.own_blocks)
      families_.at(buffer.family).free.push_back(buffer.blocks[own]);
  }
  buffer.edges.clear();
  buffer.blocks.clear();
  buffer.own_blocks.clear();
}

void Labels::begin(VkCommandBuffer commands, const VkCommandBufferBeginInfo& info) {
  LabelledBuffer* buffer = find(commands);
  if (buffer == nullptr) return;
  clear(*buffer);
  const auto is_secondary_for = [&](VkCommandBufferUsageFlags usage) {
    return buffer->secondary && (info.flags & usage) != 0;
  };
  // Such a buffer can run twice in one render pass, with no place to reset its queries in between.
  buffer->timed = buffer->pool_is_timed && !is_secondary_for(VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT);
  buffer->views = 1;
  if (!is_secondary_for(VK_COMMAND_BUFFER_USAGE_RENDER_PASS_CONTINUE_BIT)) return;
  const auto* rendering = find_in_chain<VkCommandBufferInheritanceRenderingInfo>(
      info.pInheritanceInfo->pNext, VK_STRUCTURE_TYPE_COMMAND_BUFFER_INHERITANCE_RENDERING_INFO);
  buffer->views = std::max(most_views(), rendering != nullptr ? views_in(rendering->viewMask) : 1);
}

LabelBlock* Labels::take_block(uint32_t family_index) {
  const std::lock_guard lock(mutex_);
  Family& family = families_.try_emplace(family_index, driver_).first->second;
  if (!family.free.empty()) {
    LabelBlock* block = family.free.back();
    family.free.pop_back();
    block->used = 0;
    block->written.clear();
    return block;
  }
  const VkCommandPoolCreateInfo pool{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, 0, family_index};
  if (blocks_.size() == kMostBlocks ||
      (family.pool.get() == VK_NULL_HANDLE && !family.pool.create(driver_.CreateCommandPool, pool))) {
    return nullptr;
  }
  LabelBlock& block = blocks_.emplace_back(driver_);
  const VkQueryPoolCreateInfo queries{VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, nullptr, 0,
                                      VK_QUERY_TYPE_TIMESTAMP, LabelBlock::kQueries};
  const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr,
                                       VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
  block.resetting = driver_.allocate_commands(family.pool.get());
  if (block.resetting == VK_NULL_HANDLE || !block.queries.create(driver_.CreateQueryPool, queries) ||
      driver_.BeginCommandBuffer(block.resetting, &begin) != VK_SUCCESS) {
    return nullptr;
  }
  driver_.CmdResetQueryPool(block.resetting, block.queries.get(), 0, LabelBlock::kQueries);
  return driver_.EndCommandBuffer(block.resetting) == VK_SUCCESS ? &block : nullptr;
}

void Labels::add_edge(VkCommandBuffer commands, Edge edge, std::shared_ptr<const coproc::NamedEvent> span) {
  LabelledBuffer* buffer = find(commands);
  if (buffer == nullptr) return;
  LabelEdge& added = buffer->edges.emplace_back(LabelEdge{edge, std::move(span)});
  const uint32_t queries = buffer->views;
  if (!buffer->timed || queries == 0) return;
  std::vector<uint32_t>& own = buffer->own_blocks;
  if (own.empty() || buffer->blocks[own.back()]->used + queries > LabelBlock::kQueries) {
    LabelBlock* block = take_block(buffer->family);
    if (block == nullptr) return;
    own.push_back(static_cast<uint32_t>(buffer->blocks.size()));
    buffer->blocks.push_back(block);
  }
  LabelBlock& block = *buffer->blocks[own.back()];
  added.block = own.back();
  added.query = block.used;
  block.used += queries;
  if (block.written.empty() || block.written.back().first + block.written.back().count != added.query)
    block.written.push_back({added.query, 0});
  ++block.written.back().count;
  driver_.CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, block.queries.get(), added.query);
}

void Labels::execute(VkCommandBuffer primary, VkCommandBuffer secondary) {
  LabelledBuffer* outer = find(primary);
  const LabelledBuffer* inner = find(secondary);
  if (outer == nullptr || inner == nullptr || outer == inner) return;
  for (LabelEdge edge : inner->edges) {
    if (edge.block != LabelEdge::kUntimed) edge.block += static_cast<uint32_t>(outer->blocks.size());
    outer->edges.push_back(std::move(edge));
  }
  outer->blocks.insert(outer->blocks.end(), inner->blocks.begin(), inner->blocks.end());
}

}  // namespace hvtrace::vulkan
