// The labels in a program's command buffers. Each edge of one gets a timestamp where it stands.
#pragma once

#include <deque>
#include <unordered_set>
#include <vector>

#include "common/event_table.hpp"
#include "vulkan/driver.hpp"

namespace hvtrace::vulkan {

// Queries that one command buffer has, until the program records it again or frees it.
struct LabelBlock {
  static constexpr uint32_t kQueries = 64;

  explicit LabelBlock(const Driver& driver) : queries(driver) {}

  OwnedQueryPool queries;
  // Goes in front of that buffer in every submission. A query cannot be reset inside a render pass, and must
  // be reset whether or not a recording is on.
  VkCommandBuffer resetting = VK_NULL_HANDLE;
  uint32_t used = 0;
};

enum class Edge : uint8_t { kBegin, kEnd, kBoth };

struct LabelEdge {
  static constexpr uint32_t kUntimed = UINT32_MAX;

  Edge edge;
  std::shared_ptr<const coproc::NamedEvent> span;  // Null for an end.
  uint32_t block = kUntimed;                       // Among its command buffer's.
  uint32_t query = 0;
};

// What the layer knows of a program's command buffer. The program lets one thread at a time record it.
struct LabelledBuffer {
  enum class Place : uint8_t {
    kOutside,
    kInRenderPass,
    kNoTimestamps,  // A subpass that may only execute other buffers, or a render pass that is suspended.
  };

  VkCommandPool pool = VK_NULL_HANDLE;
  uint32_t family = 0;
  bool secondary = false;
  bool pool_is_timed = false;

  bool timed = false;
  Place place = Place::kOutside;
  bool will_suspend = false;
  std::vector<LabelEdge> edges{};     // With those of the secondary buffers that it executes.
  std::vector<LabelBlock*> blocks{};  // Likewise.
  std::vector<uint32_t> own_blocks{};
};

// Of one device. Any thread.
class Labels {
 public:
  // `timed_families` says, by queue family, where labels can be timed. A timestamp in a render pass takes a
  // query for each view.
  Labels(const Driver& driver, std::vector<bool> timed_families, uint32_t most_views);

  void add_pool(VkCommandPool pool, const VkCommandPoolCreateInfo& info);
  void remove_pool(VkCommandPool pool);
  void add_buffers(const VkCommandBufferAllocateInfo& info, const VkCommandBuffer* buffers);
  void remove_buffer(VkCommandBuffer commands);
  LabelledBuffer* find(VkCommandBuffer commands) { return buffers_.find(commands); }

  void begin(VkCommandBuffer commands, VkCommandBufferUsageFlags usage);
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
  const uint32_t most_views_;
  HandleTable<VkCommandBuffer, LabelledBuffer> buffers_;

  std::mutex mutex_;
  std::unordered_map<VkCommandPool, Pool> pools_;
  std::deque<LabelBlock> blocks_;
  std::map<uint32_t, Family> families_;
};

}  // namespace hvtrace::vulkan
