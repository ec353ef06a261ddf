// The layer's own command buffers, which go around a program's, and the memory in which their results appear.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "vulkan/driver.hpp"
#include "vulkan/gpu_clock.hpp"

namespace hvtrace::vulkan {

// How a queue's timestamps reach the host.
enum class Readback : uint8_t {
  // The GPU copies them into memory that the host has mapped, and then sets a word to say so. Reading them
  // takes no call, which matters because lavapipe's vkGetQueryPoolResults waits for the whole device.
  kCopy,
  // A queue for transfers or video can neither copy nor reset queries, so the host does both.
  kHost,
};

// Queries of a label block that are to be copied to a page's words.
struct LabelCopy {
  VkQueryPool pool;
  uint32_t first_query;
  uint32_t count;
  uint32_t first_word;
};

// Each slot is a command buffer that writes one timestamp. A batch takes consecutive slots: one in front of
// the program's command buffers, and one behind each run of them.
//
//   words:  | timestamps, by slot | "done", by slot | labels' timestamps |
//
// A page is filled once, then given a fence, and is used again when that has signalled. The thread that
// submits to its queue fills it, and any thread may read the results of slots that have been submitted.
class Page {
 public:
  static constexpr uint32_t kSlots = 256;
  static constexpr uint32_t kLabelWords = 8192;

  struct Config {
    uint32_t family;
    Readback readback;
    bool with_labels;
    // Such a driver waits for semaphores before a batch, and copies and fills in order. What orders those on
    // a GPU would cost it a round trip to all its threads.
    bool on_cpu;
    uint32_t mappable_types;  // The memory types that are host-visible and coherent, as bits.
    uint32_t cached_types;
  };

  // Null if the driver has no memory for one.
  static std::shared_ptr<Page> make(const Driver& driver, const Config& config);
  Page(const Driver& driver, const Config& config) : driver_(driver), config_(config) {}

  bool has_room(size_t slots, size_t label_words) const {
    return used_slots_ + slots <= kSlots && used_words_ + label_words <= kLabelWords;
  }
  // Each returns the first of them.
  uint32_t take_slots(uint32_t count);
  uint32_t take_label_words(uint32_t count);
  // The buffers for a batch's `first` slot, and for a later `slot` of it. Null if the driver fails.
  VkCommandBuffer opening(uint32_t first, uint32_t last);
  VkCommandBuffer closing(uint32_t first, uint32_t slot, std::span<const LabelCopy> labels);

  // Has the fence signal behind all that the queue has been given so far.
  bool seal(VkQueue queue);
  bool is_retired() const;
  void reset();

  // A batch's first and last timestamps, or nothing until it has ended.
  std::optional<std::array<Timestamp, 2>> result(uint32_t first, uint32_t last) const;
  // Of a batch that has ended. Nothing if the GPU did not write it.
  std::optional<Timestamp> label_result(uint32_t word) const;

 private:
  // What a slot's buffer holds. One with no labels is submitted again as it is.
  enum class Content : uint8_t { kOther, kPlainOpening, kPlainClosing };
  struct Slot {
    VkCommandBuffer commands = VK_NULL_HANDLE;
    Content content = Content::kOther;
  };

  bool create();
  bool create_memory();
  template <class Fill>
  VkCommandBuffer record(uint32_t slot, Content content, Fill fill);

  const Driver& driver_;
  const Config config_;
  Owned<VkDeviceMemory, &Driver::FreeMemory> memory_{driver_};
  Owned<VkBuffer, &Driver::DestroyBuffer> buffer_{driver_};
  Owned<VkFence, &Driver::DestroyFence> fence_{driver_};
  OwnedQueryPool queries_{driver_};
  OwnedCommandPool pool_{driver_};
  uint64_t* words_ = nullptr;
  std::array<Slot, kSlots> slots_{};
  uint32_t used_slots_ = 0;
  uint32_t used_words_ = 0;
};

}  // namespace hvtrace::vulkan
