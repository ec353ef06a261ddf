#include "file/trace_writer.hpp"

#include "base/error.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "file/definition_codec.hpp"

namespace hvtrace {
namespace {

using hvt::BlockType;

// A cut decodes at most this many records before its window.
constexpr size_t kRecordsBetweenCheckpoints = 4 * hvt::kMaxBlockRecords;
// Compressing a block takes less time than coding the next, so more workers would only wait.
constexpr size_t kMaxPackingBlocks = 2;
constexpr size_t kFullDefinitionBytes = size_t{1} << 20;
// Small, because a reader holds every side block that spans the time it is at.
constexpr size_t kFullSideRecords = 8192;

void append(std::vector<std::string>& blocks, const Definition& definition) {
  if (blocks.empty() || blocks.back().size() >= kFullDefinitionBytes) blocks.emplace_back();
  hvt::append_definition(blocks.back(), definition);
}

}  // namespace

void TraceWriter::define(const Definition& definition) {
  std::visit(Overloaded{
                 [&](const SourceStatus& status) { statuses_[status.source] = status; },
                 [&](const ThreadInfo& info) {
                   if (!info.thread.withdrawn()) append(definitions_[BlockType::kNames], definition);
                 },
                 [&](const ClockKnot&) { append(definitions_[BlockType::kClocks], definition); },
                 [&](const auto&) { append(definitions_[BlockType::kCatalog], definition); },
             },
             definition);
}

void TraceWriter::append_block(std::string_view block) {
  hvt::BlockHeader header;
  std::memcpy(&header, block.data(), sizeof header);
  try {
    if (file_.size() == 0) {
      file_.write(std::string(hvt::kMagic)
                      .append(reinterpret_cast<const char*>(&hvt::kVersion), sizeof hvt::kVersion));
    }
    index_.push_back({file_.size(), header});
    file_.write(block);
  } catch (const Error& error) {
    throw Error(error.what() +
                (" (the file holds the first " + format_count(records_on_disk_) + " records)"));
  }
  if (header.type != BlockType::kCheckpoint) records_on_disk_ += header.records;
}

// Writes the blocks that workers have finished, and waits for more until at most `leave` are left.
void TraceWriter::write_packed(size_t leave) {
  while (packing_.size() > leave ||
         (!packing_.empty() && packing_.front()->packed.wait_for(0s) != std::future_status::timeout)) {
    EventBlock& block = *spare_.emplace_back(std::move(packing_.front()));
    packing_.pop_front();
    const std::string_view packed = block.packed.get();
    block.columns.clear();
    append_block(packed);
  }
}

void TraceWriter::write_block(hvt::BlockHeader header, std::span<const std::string_view> parts) {
  write_packed(0);
  append_block(packer_.pack(header, parts));
}

void TraceWriter::write_definitions() {
  for (const auto& [source, status] : statuses_) append(definitions_[BlockType::kLedger], status);
  statuses_.clear();
  definitions_[BlockType::kStacks] = stacks_.take_blocks();
  for (const auto& [type, blocks] : definitions_) {
    for (const std::string_view content : blocks) write_block({.type = type}, {&content, 1});
  }
  definitions_.clear();
}

void TraceWriter::write_columns(BlockType type, hvt::ColumnEncoder& encoder) {
  write_definitions();
  hvt::BlockHeader header = encoder.header();
  header.type = type;
  write_block(header, encoder.parts());
  encoder.clear();
}

void TraceWriter::pack_on_worker() {
  write_definitions();
  write_packed(kMaxPackingBlocks - 1);
  hvt::BlockHeader header = filling_->columns.header();
  header.type = BlockType::kEvents;
  // With both policies, a process that may start no more threads does the work itself.
  filling_->packed =
      std::async(std::launch::async | std::launch::deferred, [header, block = filling_.get()]() mutable {
        return block->packer.pack(header, block->columns.parts());
      });
  if (spare_.empty()) spare_.push_back(std::make_unique<EventBlock>(catalog()));
  packing_.push_back(std::exchange(filling_, std::move(spare_.back())));
  spare_.pop_back();
}

void TraceWriter::end_events_block() {
  hvt::ColumnEncoder& columns = filling_->columns;
  if (columns.empty()) return;
  since_checkpoint_ += columns.header().records;
  if (columns.full()) {
    pack_on_worker();
  } else {
    write_columns(BlockType::kEvents, columns);
  }
  if (has_copied_ || since_checkpoint_ < kRecordsBetweenCheckpoints) return;
  since_checkpoint_ = 0;
  // State too large for a block gets no checkpoint: a cut then starts at an earlier one.
  const std::span<const Event> open = open_.events();
  if (other_.add(open) == open.size()) write_columns(BlockType::kCheckpoint, other_);
  other_.clear();
}

void TraceWriter::end_side_block() {
  const std::span<const Event> arrived = side_.events();
  std::vector<Event> sorted(arrived.begin(), arrived.end());
  sort_by_time(sorted);
  for (std::span<const Event> left = sorted; !left.empty();) {
    left = left.subspan(other_.add(left));
    write_columns(BlockType::kSideEvents, other_);
  }
  side_.clear();
}

void TraceWriter::consume(std::span<const Event> events) {
  events = stacks_.shorten(catalog(), events);
  while (!events.empty()) {
    const size_t taken = filling_->columns.add(events);
    open_.update(events.first(taken));
    events = events.subspan(taken);
    if (filling_->columns.full()) end_events_block();
  }
  write_packed(kMaxPackingBlocks);
}

void TraceWriter::consume_side(std::span<const Event> events) {
  for (const Event& event : stacks_.shorten(catalog(), events)) {
    side_.push(event);
    if (side_.size() == kFullSideRecords || side_.words() >= hvt::kFullBlockWords / 8) end_side_block();
  }
}

void TraceWriter::copy(std::string_view block) {
  has_copied_ = true;
  flush();
  append_block(block);
}

void TraceWriter::flush() {
  write_definitions();
  end_events_block();
  end_side_block();
  write_packed(0);
}

void TraceWriter::catch_up_near(uint64_t bytes) {
  if (file_.size() + packing_.size() * hvt::kMaxPlainBytes >= bytes) write_packed(0);
}

void TraceWriter::finish() {
  flush();
  const auto index_offset = static_cast<int64_t>(file_.size());
  const std::vector<hvt::IndexEntry> index = index_;
  const std::string_view entries(reinterpret_cast<const char*>(index.data()),
                                 index.size() * sizeof(index[0]));
  constexpr size_t kPartBytes = hvt::kMaxPlainBytes / sizeof(index[0]) * sizeof(index[0]);
  for (size_t start = 0; start < entries.size(); start += kPartBytes) {
    const std::string_view part = entries.substr(start, kPartBytes);
    write_block({.type = BlockType::kIndex}, {&part, 1});
  }
  write_block({.type = BlockType::kEnd, .first = index_offset}, {});
}

}  // namespace hvtrace
