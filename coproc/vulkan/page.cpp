#include "vulkan/page.hpp"

#include <algorithm>
#include <atomic>
#include <bit>

namespace hvtrace::vulkan {
namespace {

constexpr uint32_t kFirstDoneWord = Page::kSlots;
constexpr uint32_t kFirstLabelWord = 2 * Page::kSlots;
constexpr VkDeviceSize kWordBytes = sizeof(uint64_t);
// In every word until the GPU writes it.
constexpr uint64_t kBlank = UINT64_MAX;

}  // namespace

std::shared_ptr<Page> Page::make(const Driver& driver, const Config& config) {
  auto page = std::make_shared<Page>(driver, config);
  return page->create() ? page : nullptr;
}

bool Page::create() {
  const VkCommandPoolCreateInfo pool{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr,
                                     VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, config_.family};
  const VkQueryPoolCreateInfo queries{VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, nullptr, 0,
                                      VK_QUERY_TYPE_TIMESTAMP, kSlots};
  if (!pool_.create(driver_.CreateCommandPool, pool) || !queries_.create(driver_.CreateQueryPool, queries) ||
      !fence_.create(driver_.CreateFence, VkFenceCreateInfo{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO})) {
    return false;
  }
  if (config_.readback == Readback::kCopy && !create_memory()) return false;
  reset();
  return true;
}

bool Page::create_memory() {
  const VkBufferCreateInfo buffer{VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, nullptr, 0,
                                  (kFirstLabelWord + (config_.with_labels ? kLabelWords : 0)) * kWordBytes,
                                  VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  if (!buffer_.create(driver_.CreateBuffer, buffer)) return false;
  VkMemoryRequirements needs{};
  driver_.GetBufferMemoryRequirements(driver_.device, buffer_.get(), &needs);
  uint32_t types = needs.memoryTypeBits & config_.mappable_types;
  if ((types & config_.cached_types) != 0) types &= config_.cached_types;
  const VkMemoryAllocateInfo memory{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size,
                                    static_cast<uint32_t>(std::countr_zero(types))};
  void* mapped = nullptr;
  if (types == 0 || !memory_.create(driver_.AllocateMemory, memory) ||
      driver_.BindBufferMemory(driver_.device, buffer_.get(), memory_.get(), 0) != VK_SUCCESS ||
      driver_.MapMemory(driver_.device, memory_.get(), 0, VK_WHOLE_SIZE, 0, &mapped) != VK_SUCCESS) {
    return false;
  }
  words_ = static_cast<uint64_t*>(mapped);
  return true;
}

void Page::reset() {
  used_slots_ = used_words_ = 0;
  VkFence fence = fence_.get();
  driver_.ResetFences(driver_.device, 1, &fence);
  if (config_.readback == Readback::kHost) {
    driver_.ResetQueryPool(driver_.device, queries_.get(), 0, kSlots);
  } else {
    std::fill_n(words_, kFirstLabelWord, kBlank);
  }
}

bool Page::seal(VkQueue queue) { return driver_.QueueSubmit(queue, 0, nullptr, fence_.get()) == VK_SUCCESS; }

bool Page::is_retired() const { return driver_.GetFenceStatus(driver_.device, fence_.get()) == VK_SUCCESS; }

uint32_t Page::take_slots(uint32_t count) { return (used_slots_ += count) - count; }

uint32_t Page::take_label_words(uint32_t count) {
  if (words_ != nullptr) std::fill_n(words_ + kFirstLabelWord + used_words_, count, kBlank);
  return (used_words_ += count) - count;
}

template <class Fill>
VkCommandBuffer Page::record(uint32_t slot, Content content, Fill fill) {
  auto& [commands, held] = slots_[slot];
  if (content != Content::kOther && held == content) return commands;
  held = Content::kOther;
  if (commands == VK_NULL_HANDLE) commands = driver_.allocate_commands(pool_.get());
  const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  if (commands == VK_NULL_HANDLE || driver_.BeginCommandBuffer(commands, &begin) != VK_SUCCESS)
    return VK_NULL_HANDLE;
  fill(commands);
  if (driver_.EndCommandBuffer(commands) != VK_SUCCESS) return VK_NULL_HANDLE;
  held = content;
  return commands;
}

// At the bottom of the pipe, a timestamp comes after the batch's waits for semaphores, whatever their stages.
VkCommandBuffer Page::opening(uint32_t first, uint32_t last) {
  const auto stage =
      config_.on_cpu ? VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT : VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT;
  return record(first, last == first + 1 ? Content::kPlainOpening : Content::kOther,
                [&](VkCommandBuffer commands) {
                  if (config_.readback == Readback::kCopy)
                    driver_.CmdResetQueryPool(commands, queries_.get(), first, last - first + 1);
                  driver_.CmdWriteTimestamp(commands, stage, queries_.get(), first);
                });
}

VkCommandBuffer Page::closing(uint32_t first, uint32_t slot, std::span<const LabelCopy> labels) {
  const bool plain = labels.empty() && slot == first + 1;
  return record(slot, plain ? Content::kPlainClosing : Content::kOther, [&](VkCommandBuffer commands) {
    driver_.CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, queries_.get(), slot);
    if (config_.readback == Readback::kHost) return;
    driver_.CmdCopyQueryPoolResults(commands, queries_.get(), first, slot - first + 1, buffer_.get(),
                                    first * kWordBytes, kWordBytes,
                                    VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
    // The labels' timestamps came before that one. To wait for them could hang, if their buffer is also
    // running on another queue.
    for (const auto& [pool, first_query, count, first_word] : labels) {
      driver_.CmdCopyQueryPoolResults(commands, pool, first_query, count, buffer_.get(),
                                      (kFirstLabelWord + first_word) * kWordBytes, kWordBytes,
                                      VK_QUERY_RESULT_64_BIT);
    }
    const auto publish = [&] {
      const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_TRANSFER_WRITE_BIT,
                                    VK_ACCESS_HOST_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT};
      driver_.CmdPipelineBarrier(commands, VK_PIPELINE_STAGE_TRANSFER_BIT,
                                 VK_PIPELINE_STAGE_HOST_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT, 0, 1, &barrier,
                                 0, nullptr, 0, nullptr);
    };
    if (!config_.on_cpu) publish();
    driver_.CmdFillBuffer(commands, buffer_.get(), (kFirstDoneWord + slot) * kWordBytes, kWordBytes, 0);
    publish();
  });
}

std::optional<std::array<Timestamp, 2>> Page::result(uint32_t first, uint32_t last) const {
  if (config_.readback == Readback::kCopy) {
    if (std::atomic_ref(words_[kFirstDoneWord + last]).load(std::memory_order_acquire) == kBlank)
      return std::nullopt;
    return std::array{Timestamp{words_[first]}, Timestamp{words_[last]}};
  }
  std::array<Timestamp, 2> stamps{};
  const auto read = [&](uint32_t slot, Timestamp& stamp) {
    return driver_.GetQueryPoolResults(driver_.device, queries_.get(), slot, 1, sizeof stamp, &stamp,
                                       sizeof stamp, VK_QUERY_RESULT_64_BIT) == VK_SUCCESS;
  };
  return read(last, stamps[1]) && read(first, stamps[0]) ? std::optional(stamps) : std::nullopt;
}

std::optional<Timestamp> Page::label_result(uint32_t word) const {
  const uint64_t value = words_[kFirstLabelWord + word];
  return value != kBlank ? std::optional(Timestamp{value}) : std::nullopt;
}

}  // namespace hvtrace::vulkan
