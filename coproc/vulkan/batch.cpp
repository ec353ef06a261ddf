#include "vulkan/batch.hpp"

#include <algorithm>

namespace hvtrace::vulkan {

const coproc::Shape& submit_shape() {
  static const auto* const shape = new coproc::Shape{
      "vulkan", HVT_KIND_SPAN, {{"flow", HVT_TYPE_FLOW}, {"command_buffers", HVT_TYPE_UINT}}};
  return *shape;
}

const coproc::Shape& label_shape() {
  static const auto* const shape = new coproc::Shape{"vulkan", HVT_KIND_SPAN, {{"part_of", HVT_TYPE_UINT}}};
  return *shape;
}

void PendingBatches::collect() {
  for (; !batches_.empty(); batches_.pop_front()) {
    Batch& batch = batches_.front();
    if (!batch.page) {
      end_label(open_queue_labels_, last_end_);
    } else if (const auto stamps = batch.page->result(batch.first_slot, batch.last_slot)) {
      finish(batch, *stamps);
    } else {
      return;
    }
    write_ended_labels();
  }
}

void PendingBatches::finish(Batch& batch, const std::array<Timestamp, 2>& stamps) {
  coproc::Command& command = batch.command;
  last_seen_ = command.seen_over = machine_now();
  const uint64_t length = clock_.nanoseconds_between(stamps[0], stamps[1]);
  const char* problem =
      stamps[0] == Timestamp{} && stamps[1] == Timestamp{} ? "the driver gave no time"
      : length <= coproc::at_most(command.seen_over - command.before + clock_.tick()) ? nullptr
      : clock_.nanoseconds_between(stamps[1], stamps[0]) < length                     ? "ended before started"
                                                                  : "took longer than the host waited";
  std::optional<DeviceTime> start;
  last_end_.reset();
  if (problem != nullptr) {
    source_.report_impossible(command, problem,
                              {0, 0, static_cast<uint64_t>(stamps[0]), static_cast<uint64_t>(stamps[1])});
  } else {
    last_end_ = clock_.time_near(stamps[1], command.seen_over);
    start = DeviceTime{raw(*last_end_) - length};
    clock_.add_command(command.before, *start, *last_end_, command.seen_over);
    source_.write(command, *start, *last_end_,
                  std::array{hvt_uint(command.flow), hvt_uint(batch.command_buffers)});
  }

  for (coproc::Command& label : batch.queue_labels) open_queue_labels_.push_back({std::move(label), start});
  if (batch.after_gap) too_deep_ = 0;
  while (batch.after_gap && !open_labels_.empty()) end_label(open_labels_, std::nullopt);
  // A label's timestamps lie in order within those of its batch, or else they are of no use.
  uint64_t reached = 0;
  for (Mark& mark : batch.marks) {
    const auto stamp = mark.word != Mark::kNoWord ? batch.page->label_result(mark.word) : std::nullopt;
    const uint64_t offset = stamp ? clock_.nanoseconds_between(stamps[0], *stamp) : UINT64_MAX;
    const bool is_timed = start && offset <= length;
    if (is_timed) reached = std::max(reached, offset);
    follow(mark, is_timed ? std::optional(DeviceTime{raw(*start) + reached}) : std::nullopt);
  }
}

void PendingBatches::follow(Mark& mark, std::optional<DeviceTime> time) {
  if (mark.edge != Edge::kEnd && open_labels_.size() == kDeepest) {
    source_.lose(mark.label);
    ++too_deep_;
  } else if (mark.edge != Edge::kEnd) {
    open_labels_.push_back({std::move(mark.label), time});
  }
  if (mark.edge == Edge::kBegin) return;
  if (too_deep_ > 0) {
    --too_deep_;
  } else {
    end_label(open_labels_, time);
  }
}

// An end with nothing open is of a label from before the recording.
void PendingBatches::end_label(std::vector<Span>& open, std::optional<DeviceTime> time) {
  if (open.empty()) return;
  Span span = std::move(open.back());
  open.pop_back();
  if (!span.start || !time || *time < *span.start) return source_.lose(span.command);
  span.end = *time;
  span.command.seen_over = last_seen_;
  ended_labels_.push_back(std::move(span));
}

// Of two that start together the outer goes first, and it ended last.
void PendingBatches::write_ended_labels() {
  std::ranges::reverse(ended_labels_);
  std::ranges::stable_sort(ended_labels_, {}, &Span::start);
  for (Span& span : ended_labels_)
    source_.write(span.command, *span.start, span.end, std::array{hvt_uint(span.command.flow)});
  ended_labels_.clear();
}

void PendingBatches::give_up() {
  const auto is_work = [](const Batch& batch) { return batch.page != nullptr; };
  if (const auto first = std::ranges::find_if(batches_, is_work); first != batches_.end())
    source_.report_unfinished(first->command, static_cast<size_t>(std::ranges::count_if(batches_, is_work)));
  for (Batch& batch : batches_) batch.for_each_command([this](coproc::Command& one) { source_.lose(one); });
  batches_.clear();
  for (std::vector<Span>* open : {&open_labels_, &open_queue_labels_}) {
    while (!open->empty()) end_label(*open, std::nullopt);
  }
  too_deep_ = 0;
}

}  // namespace hvtrace::vulkan
