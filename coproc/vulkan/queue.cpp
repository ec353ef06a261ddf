#include "vulkan/queue.hpp"

#include <algorithm>

namespace hvtrace::vulkan {
namespace {

// The two generations of submission differ only in these.

std::span<const VkCommandBuffer> entries_of(const VkSubmitInfo& info) {
  return {info.pCommandBuffers, info.commandBufferCount};
}
std::span<const VkCommandBufferSubmitInfo> entries_of(const VkSubmitInfo2& info) {
  return {info.pCommandBufferInfos, info.commandBufferInfoCount};
}

VkCommandBuffer buffer_of(VkCommandBuffer entry) { return entry; }
VkCommandBuffer buffer_of(const VkCommandBufferSubmitInfo& entry) { return entry.commandBuffer; }

void append(std::vector<VkCommandBuffer>& entries, VkCommandBuffer own) { entries.push_back(own); }
void append(std::vector<VkCommandBufferSubmitInfo>& entries, VkCommandBuffer own) {
  entries.push_back({VK_STRUCTURE_TYPE_COMMAND_BUFFER_SUBMIT_INFO, nullptr, own});
}

VkSubmitInfo with_entries(VkSubmitInfo info, const std::vector<VkCommandBuffer>& entries) {
  info.commandBufferCount = static_cast<uint32_t>(entries.size());
  info.pCommandBuffers = entries.data();
  return info;
}
VkSubmitInfo2 with_entries(VkSubmitInfo2 info, const std::vector<VkCommandBufferSubmitInfo>& entries) {
  info.commandBufferInfoCount = static_cast<uint32_t>(entries.size());
  info.pCommandBufferInfos = entries.data();
  return info;
}

constexpr const char* kProtected = "a protected submission cannot have timestamps";

// Null if the layer may add to the batch.
const char* objection_to(const VkSubmitInfo& info) {
  const auto* protection =
      find_in_chain<VkProtectedSubmitInfo>(info.pNext, VK_STRUCTURE_TYPE_PROTECTED_SUBMIT_INFO);
  if (protection != nullptr && protection->protectedSubmit != VK_FALSE) return kProtected;
  // It has a mask for each command buffer.
  return find_in_chain<VkDeviceGroupSubmitInfo>(info.pNext, VK_STRUCTURE_TYPE_DEVICE_GROUP_SUBMIT_INFO) !=
                 nullptr
             ? "a submission to a device group is not timed"
             : nullptr;
}
const char* objection_to(const VkSubmitInfo2& info) {
  return (info.flags & VK_SUBMIT_PROTECTED_BIT) != 0 ? kProtected : nullptr;
}

VkResult pass_on(const Driver& driver, VkQueue queue, std::span<const VkSubmitInfo> infos, VkFence fence) {
  return driver.QueueSubmit(queue, static_cast<uint32_t>(infos.size()), infos.data(), fence);
}
VkResult pass_on(const Driver& driver, VkQueue queue, std::span<const VkSubmitInfo2> infos, VkFence fence) {
  return driver.QueueSubmit2(queue, static_cast<uint32_t>(infos.size()), infos.data(), fence);
}

// An edge with no query takes a word too, so that a page's size bounds what is kept for its batches.
size_t words_for(const LabelledBuffer& buffer) {
  size_t words = 0;
  for (const LabelBlock* block : buffer.blocks) words += block->used;
  return std::max(words, buffer.edges.size());
}

}  // namespace

Queue::Queue(VkQueue handle, const Driver& driver, Gpu& gpu, Labels* labels, const Config& config)
    : handle_(handle),
      driver_(driver),
      gpu_(gpu),
      labels_(labels),
      config_(config),
      lane_(gpu.source().open_queue(
          [&](size_t ordinal) { return coproc::distinct_name(config.name, ordinal); })),
      submit_span_(gpu.source().event(submit_shape(), "Submit")),
      pending_(gpu.add_queue()) {}

template <class Info>
VkResult Queue::submit(std::span<const Info> infos, VkFence fence, uint64_t flow) {
  if (flow == 0 && labels_ == nullptr) return pass_on(driver_, handle_, infos, fence);
  if (flow != 0) gpu_.prepare();
  // Batches that only wait and signal are no work, unless they are all that the call has.
  const bool has_work =
      std::ranges::any_of(infos, [](const Info& info) { return !entries_of(info).empty(); });

  using Entry = typename decltype(entries_of(infos.front()))::value_type;
  std::vector<std::vector<Entry>> lists;
  std::vector<Info> changed;
  std::vector<VkCommandBuffer> buffers;
  for (const Info& info : infos) {
    const std::span<const Entry> entries = entries_of(info);
    buffers.resize(entries.size());
    std::ranges::transform(entries, buffers.begin(), [](const Entry& entry) { return buffer_of(entry); });
    const char* objection = objection_to(info);
    const bool is_work = has_work ? !entries.empty() : &info == &infos.back();
    const std::vector<Insertion> insertions =
        surround(buffers, is_work ? flow : 0, objection != nullptr ? objection : config_.untimed_because);
    if (insertions.empty()) {
      changed.push_back(info);
      continue;
    }
    // Where the batch must stay as it is, the resets of its labels go into one of their own.
    std::vector<Entry>& list = lists.emplace_back();
    auto insertion = insertions.begin();
    for (size_t position = 0; position <= entries.size(); ++position) {
      for (; insertion != insertions.end() && insertion->position == position; ++insertion)
        append(list, insertion->commands);
      if (position < entries.size() && objection == nullptr) list.push_back(entries[position]);
    }
    changed.push_back(with_entries(objection == nullptr ? info : Info{info.sType}, list));
    if (objection != nullptr) changed.push_back(info);
  }
  const MachineTime before = machine_now();
  const VkResult result = pass_on(driver_, handle_, changed, fence);
  settle(result, before, machine_now());
  return result;
}

template VkResult Queue::submit(std::span<const VkSubmitInfo>, VkFence, uint64_t);
template VkResult Queue::submit(std::span<const VkSubmitInfo2>, VkFence, uint64_t);

void Queue::settle(VkResult result, MachineTime before, MachineTime after) {
  for (Batch& batch : submitting_) {
    if (result != VK_SUCCESS) begun_labels_ -= batch.queue_labels.size();
    batch.for_each_command([&](coproc::Command& command) {
      command.before = before;
      command.after = after;
      if (result != VK_SUCCESS) gpu_.source().withdraw(command);
    });
  }
  if (result == VK_SUCCESS && !submitting_.empty()) gpu_.track(pending_, submitting_);
  submitting_.clear();
}

std::vector<Queue::Run> Queue::runs_of(std::span<const VkCommandBuffer> buffers) const {
  std::vector<Run> runs{{0, buffers.size()}};
  std::unordered_set<const LabelledBuffer*> in_run;
  for (size_t position = 0; labels_ != nullptr && position < buffers.size(); ++position) {
    const LabelledBuffer* buffer = labels_->find(buffers[position]);
    if (buffer == nullptr || buffer->edges.empty()) continue;
    if (!buffer->blocks.empty() && !in_run.insert(buffer).second) {
      runs.back().end = position;
      runs.push_back({position, buffers.size()});
      in_run = {buffer};
    }
    runs.back().labelled.push_back(buffer);
  }
  return runs;
}

coproc::Command Queue::begin_command(uint64_t flow, std::shared_ptr<const coproc::NamedEvent> span) {
  coproc::Command command = gpu_.source().begin(lane_, flow);
  gpu_.source().name(command, std::move(span));
  return command;
}

// Returns what to put among a batch's buffers, in order.
std::vector<Queue::Insertion> Queue::surround(std::span<const VkCommandBuffer> buffers, uint64_t flow,
                                              const char* untimed) {
  const std::vector<Run> runs = runs_of(buffers);
  std::vector<Insertion> insertions;
  if (flow != 0) {
    Batch batch{begin_command(flow, submit_span_)};
    batch.command_buffers = static_cast<uint32_t>(buffers.size());
    if (untimed == nullptr && time(batch, runs, insertions)) {
      submitting_.push_back(std::move(batch));
    } else {
      insertions.clear();
      lose_labels(runs);
      untimed != nullptr ? gpu_.source().report_impossible(batch.command, untimed)
                         : gpu_.source().lose(batch.command);
    }
  }
  for (const Run& run : runs) {
    for (const LabelledBuffer* buffer : run.labelled) {
      for (const LabelBlock* block : buffer->blocks) insertions.push_back({run.first, block->resetting});
    }
  }
  // A run's resets then follow the buffer that copies the results of the run before.
  std::ranges::stable_sort(insertions, {}, &Insertion::position);
  return insertions;
}

// False if there is no room.
bool Queue::time(Batch& batch, std::span<const Run> runs, std::vector<Insertion>& insertions) {
  size_t words = 0;
  for (const Run& run : runs) {
    for (const LabelledBuffer* buffer : run.labelled) words += words_for(*buffer);
  }
  const bool with_labels = words <= Page::kLabelWords && runs.size() < Page::kSlots;
  const Run whole{0, runs.back().end};
  const std::span<const Run> timed = with_labels ? runs : std::span(&whole, 1);
  batch.page = page_for(timed.size() + 1, with_labels ? words : 0);
  if (!batch.page) return false;
  batch.first_slot = batch.last_slot = batch.page->take_slots(static_cast<uint32_t>(timed.size() + 1));
  insertions.push_back(
      {0, batch.page->opening(batch.first_slot, batch.first_slot + static_cast<uint32_t>(timed.size()))});
  for (const Run& run : timed)
    insertions.push_back(
        {run.end, batch.page->closing(batch.first_slot, ++batch.last_slot, add_marks(batch, run))});
  if (std::ranges::count(insertions, VkCommandBuffer{}, &Insertion::commands) > 0) {
    for (Mark& mark : batch.marks) gpu_.source().withdraw(mark.label);
    return false;
  }

  if (!with_labels) lose_labels(runs);
  batch.after_gap = std::exchange(after_gap_, false);
  if (std::exchange(recording_, batch.command.recording) != batch.command.recording) begun_labels_ = 0;
  for (; begun_labels_ < open_labels_.size(); ++begun_labels_)
    batch.queue_labels.push_back(begin_command(batch.command.flow, open_labels_[begun_labels_]));
  return true;
}

std::vector<LabelCopy> Queue::add_marks(Batch& batch, const Run& run) {
  std::vector<LabelCopy> copies;
  for (const LabelledBuffer* buffer : run.labelled) {
    uint32_t word = batch.page->take_label_words(static_cast<uint32_t>(words_for(*buffer)));
    std::vector<uint32_t> first_words;
    for (const LabelBlock* block : buffer->blocks) {
      for (const auto& [first, count] : block->written)
        copies.push_back({block->queries.get(), first, count, word + first});
      first_words.push_back(std::exchange(word, word + block->used));
    }
    for (const auto& [edge, span, block, query] : buffer->edges) {
      batch.marks.push_back({edge, block == LabelEdge::kUntimed ? Mark::kNoWord : first_words[block] + query,
                             span ? begin_command(batch.command.flow, span) : coproc::Command{}});
    }
  }
  return copies;
}

void Queue::lose_labels(std::span<const Run> runs) {
  for (const Run& run : runs) {
    for (const LabelledBuffer* buffer : run.labelled) {
      after_gap_ = true;
      for (const LabelEdge& edge : buffer->edges) {
        if (!edge.span) continue;
        coproc::Command label = begin_command(0, edge.span);
        gpu_.source().lose(label);
      }
    }
  }
}

// A page's fence goes in front of the program's next call, so whatever the program waits for covers it. A
// page that the present call uses is therefore not sealed: it is set aside until the next.
std::shared_ptr<Page> Queue::page_for(size_t slots, size_t label_words) {
  if (page_ && page_->has_room(slots, label_words)) return page_;
  if (page_) full_.push_back(std::move(page_));
  page_.reset();
  const auto is_in_this_call = [this](const std::shared_ptr<Page>& page) {
    return std::ranges::count(submitting_, page, &Batch::page) > 0;
  };
  while (!full_.empty() && !is_in_this_call(full_.front()) && full_.front()->seal(handle_)) {
    sealed_.push_back(std::move(full_.front()));
    full_.pop_front();
  }
  if (!sealed_.empty() && sealed_.front()->is_retired()) {
    gpu_.collect();
    if (sealed_.front().use_count() == 1) {
      page_ = std::move(sealed_.front());
      sealed_.pop_front();
      page_->reset();
    }
  }
  if (!page_ && full_.size() + sealed_.size() < kMostPages) page_ = Page::make(driver_, config_.page);
  return page_;
}

void Queue::begin_label(const char* name) {
  if (open_labels_.size() == kDeepestLabel) {
    ++too_deep_;
  } else {
    open_labels_.push_back(gpu_.source().event(label_shape(), name != nullptr ? name : ""));
  }
}

// A label with no submission in it has nothing on the device.
void Queue::end_label() {
  if (too_deep_ > 0) return void(--too_deep_);
  if (open_labels_.empty()) return;
  open_labels_.pop_back();
  if (begun_labels_ <= open_labels_.size()) return;
  --begun_labels_;
  Batch end;
  if (recording_ == gpu_.source().recording_number()) gpu_.track(pending_, {&end, 1});
}

}  // namespace hvtrace::vulkan
