// Batches that have been submitted to one queue, until their spans are written.
#pragma once

#include "vulkan/labels.hpp"
#include "vulkan/page.hpp"

namespace hvtrace::vulkan {

const coproc::Shape& submit_shape();
const coproc::Shape& label_shape();

// An edge of a label, in one submission.
struct Mark {
  static constexpr uint32_t kNoWord = UINT32_MAX;

  Edge edge;
  uint32_t word = kNoWord;  // Of the page.
  coproc::Command label{};  // Unless it is an end.
};

// One VkSubmitInfo. With no page, it stands for the end of one of the queue's own labels.
struct Batch {
  // For a batch that will have no spans. `settle` is what becomes of each.
  template <class Settle>
  void for_each_command(Settle settle) {
    if (page) settle(command);
    for (coproc::Command& label : queue_labels) settle(label);
    for (Mark& mark : marks) {
      if (mark.edge != Edge::kEnd) settle(mark.label);
    }
  }

  coproc::Command command{};
  std::shared_ptr<Page> page{};
  uint32_t first_slot = 0;
  uint32_t last_slot = 0;
  uint32_t command_buffers = 0;
  std::vector<coproc::Command> queue_labels{};  // Those that begin with it.
  std::vector<Mark> marks{};
  bool after_gap = false;  // Labels before it were not followed, so those that are open may have ended.
};

// One thread at a time.
class PendingBatches {
 public:
  PendingBatches(coproc::Source& source, GpuClock& clock) : source_(source), clock_(clock) {}

  void add(Batch batch) { batches_.push_back(std::move(batch)); }
  bool empty() const { return batches_.empty(); }
  // Writes the spans of those that have ended.
  void collect();
  // Counts all that is left as lost.
  void give_up();

 private:
  // Labels that are nested deeper are lost.
  static constexpr size_t kDeepest = 256;

  struct Span {
    coproc::Command command;
    std::optional<DeviceTime> start;
    DeviceTime end{};
  };

  void finish(Batch& batch, const std::array<Timestamp, 2>& stamps);
  void follow(Mark& mark, std::optional<DeviceTime> time);
  void end_label(std::vector<Span>& open, std::optional<DeviceTime> time);
  void write_ended_labels();

  coproc::Source& source_;
  GpuClock& clock_;
  std::deque<Batch> batches_;
  // A label can begin in one command buffer and end in another, of a later submission.
  std::vector<Span> open_labels_;
  size_t too_deep_ = 0;
  std::vector<Span> open_queue_labels_;
  std::vector<Span> ended_labels_;
  std::optional<DeviceTime> last_end_;  // Nothing if the last batch had impossible times.
  MachineTime last_seen_{};
};

}  // namespace hvtrace::vulkan
