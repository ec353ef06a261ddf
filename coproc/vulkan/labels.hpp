// The labels in a program's command buffers. Each edge of one gets a timestamp where it stands.
#pragma once

#include <atomic>
#include <bit>
#include <deque>
#include <unordered_set>
#include <vector>

#include "common/event_table.hpp"
#include "vulkan/driver.hpp"

namespace hvtrace::vulkan {

struct QueryRange {
  uint32_t first;
  uint32_t count;
};

// Queries that one command buffer has, until the program records it again or frees it.
struct LabelBlock {
  static constexpr uint32_t kQueries = 64;

  explicit LabelBlock(const Driver& driver) : queries(driver) {}

  OwnedQueryPool queries;
  // Goes in front of that buffer in every submission. A query cannot be reset inside a render pass, and must
  // be reset whether or not a recording is on.
  VkCommandBuffer resetting = VK_NULL_HANDLE;
  uint32_t used = 0;
  std::vector<QueryRange> written;  // Under multiview, these have gaps.
};

enum class Edge : uint8_t { kBegin, kEnd, kBoth };

struct LabelEdge {
  static constexpr uint32_t kUntimed = UINT32_MAX;

  Edge edge;
  std::shared_ptr<const coproc::NamedEvent> span;  // Null for an end.
  uint32_t block = kUntimed;                       // Among its command buffer's.
  uint32_t query = 0;
};

constexpr uint32_t views_in(uint32_t view_mask) {
  return view_mask == 0 ? 1 : static_cast<uint32_t>(std::popcount(view_mask));
}

// What the layer knows of a program's command buffer. The program lets one thread at a time record it.
struct LabelledBuffer {
  VkCommandPool pool = VK_NULL_HANDLE;
  uint32_t family = 0;
  bool secondary = false;
  bool pool_is_timed = false;

  bool timed = false;
  // The queries that a timestamp takes here, which is one for each view. It is 0 where there can be none: in
  // a subpass that may only execute other buffers, and while a render pass is suspended.
  uint32_t views = 1;
  bool will_suspend = false;
  std::vector<LabelEdge> edges{};     // With those of the secondary buffers that it executes.
  std::vector<LabelBlock*> blocks{};  // Likewise.
  std::vector<uint32_t> own_blocks{};
};

// Of one device. Any thread.
class Labels {
 public:
  // `timed_families` says, by queue family, where labels can be timed.
  Labels(const Driver& driver, std::vector<bool> timed_families)
      : driver_(driver), timed_families_(std::move(timed_families)) {}

  // Render passes are not told apart: each is taken to have as many views as any subpass has had.
  void add_subpass(uint32_t view_mask);
  uint32_t most_views() const { return most_views_; }

  void add_pool(VkCommandPool pool, const VkCommandPoolCreateInfo& info);
  void remove_pool(VkCommandPool pool);
  void add_buffers(const VkCommandBufferAllocateInfo& info, const VkCommandBuffer* buffers);
  void remove_buffer(VkCommandBuffer commands);
  LabelledBuffer* find(VkCommandBuffer commands) { return buffers_.find(commands); }

  void begin(VkCommandBuffer commands, const VkCommandBufferBeginInfo& info);
  void add_edge(VkCommandBuffer commands, Edge edge, std::shared_ptr<const coproc::NamedEvent> span);
  void execute(VkCommandBuffer primary, VkCommandBuffer secondary);

 private:
  // 131,072 edges at a time. Further labels are counted as lost.
  static constexpr size_t kMostBlocks = 2048;

  struct Pool {
    uint32_t family = 0;
    bool timed = false;
    std::unordered_set<VkCommandBuffer> buffers{};
  };
  struct Family {
    explicit Family(const Driver& driver) : pool(driver) {}

    OwnedCommandPool pool;
    std::vector<LabelBlock*> free;
  };

  LabelBlock* take_block(uint32_t family);
  void clear(LabelledBuffer& buffer);

  const Driver& driver_;
  const std::vector<bool> timed_families_;
  std::atomic<uint32_t> most_views_ = 1;
  HandleTable<VkCommandBuffer, LabelledBuffer> buffers_;

  std::mutex mutex_;
  std::unordered_map<VkCommandPool, Pool> pools_;
  std::deque<LabelBlock> blocks_;
  std::map<uint32_t, Family> families_;
};

}  // namespace hvtrace::vulkan
