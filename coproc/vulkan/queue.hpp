// A program's queue: it puts the layer's command buffers around each batch that is submitted.
#pragma once

#include "vulkan/gpu.hpp"

namespace hvtrace::vulkan {

// The program lets one thread at a time use a queue, so this needs no lock.
class Queue {
 public:
  struct Config {
    std::string name;
    Page::Config page;
    const char* untimed_because = nullptr;
  };

  // `labels` is null if the program cannot have any.
  Queue(VkQueue handle, const Driver& driver, Gpu& gpu, Labels* labels, const Config& config);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() { gpu_.remove_queue(pending_); }

  // For VkSubmitInfo and VkSubmitInfo2. `flow` is 0 while no recording is on.
  template <class Info>
  VkResult submit(std::span<const Info> infos, VkFence fence, uint64_t flow);

  void begin_label(const char* name);
  void end_label();

 private:
  // 4,096 batches can be in flight. Further ones are counted as lost.
  static constexpr size_t kMostPages = 32;
  static constexpr size_t kDeepestLabel = 64;

  // Stands in front of one of the program's buffers, or behind the last.
  struct Insertion {
    size_t position;
    VkCommandBuffer commands;
  };
  // A program's buffers, cut where a labelled one comes a second time and would overwrite its own queries.
  struct Run {
    size_t first;
    size_t end;
    std::vector<const LabelledBuffer*> labelled;
  };

  std::vector<Run> runs_of(std::span<const VkCommandBuffer> buffers) const;
  std::vector<Insertion> surround(std::span<const VkCommandBuffer> buffers, uint64_t flow,
                                  const char* untimed);
  bool time(Batch& batch, std::span<const Run> runs, std::vector<Insertion>& insertions);
  std::vector<LabelCopy> add_marks(Batch& batch, const Run& run);
  void lose_labels(std::span<const Run> runs);
  coproc::Command begin_command(uint64_t flow, std::shared_ptr<const coproc::NamedEvent> span);
  std::shared_ptr<Page> page_for(size_t slots, size_t label_words);
  void settle(VkResult result, MachineTime before, MachineTime after);

  VkQueue handle_;
  const Driver& driver_;
  Gpu& gpu_;
  Labels* labels_;
  const Config config_;
  std::shared_ptr<coproc::Queue> lane_;
  std::shared_ptr<const coproc::NamedEvent> submit_span_;
  PendingBatches& pending_;

  std::shared_ptr<Page> page_;
  std::deque<std::shared_ptr<Page>> full_;    // They have no fence yet.
  std::deque<std::shared_ptr<Page>> sealed_;  // The oldest first.
  std::vector<Batch> submitting_;
  bool after_gap_ = false;

  // The queue's own labels, the outermost first. The first `begun_labels_` began with a batch of this
  // recording.
  std::vector<std::shared_ptr<const coproc::NamedEvent>> open_labels_;
  size_t begun_labels_ = 0;
  size_t too_deep_ = 0;
  uint32_t recording_ = 0;
};

}  // namespace hvtrace::vulkan
