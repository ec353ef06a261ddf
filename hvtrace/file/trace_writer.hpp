// Writes a .hvt file.
#pragma once

#include <deque>
#include <future>
#include <map>
#include <memory>

#include "base/output_file.hpp"
#include "file/blocks.hpp"
#include "file/columns.hpp"
#include "file/open_state.hpp"
#include "file/stack_table.hpp"
#include "record/sink.hpp"

namespace hvtrace {

// Nothing touches the file before the first events, flush() or finish().
//
// The caller's thread codes events into columns, while they are in its cache. Full blocks are compressed on
// workers, and the caller's thread writes them in order. So a failed write throws from a later call, and
// its message counts exactly the records that reached the file.
class TraceWriter final : public Consumer {
 public:
  explicit TraceWriter(OutputFile file) : file_(std::move(file)) {}

  void define(const Definition& definition) override;
  void consume(std::span<const Event> events) override;
  void consume_side(std::span<const Event> events) override;
  void flush() override;
  void finish() override;
  void catch_up_near(uint64_t bytes) override;

  // Appends a whole block of events, or a checkpoint, from a file with the same ids. The writer then no
  // longer knows what is open, so it makes no more checkpoints of its own.
  void copy(std::string_view block);

 private:
  // The memory for one block of ordered events.
  struct EventBlock {
    explicit EventBlock(const Catalog& catalog) : columns(catalog) {}

    hvt::ColumnEncoder columns;
    hvt::BlockPacker packer;
    // While this is valid a worker uses the members above. It is the last, so destruction first waits for it.
    std::future<std::string_view> packed;
  };

  void write_packed(size_t leave);
  void append_block(std::string_view block);
  void write_block(hvt::BlockHeader header, std::span<const std::string_view> parts);
  void write_definitions();
  void write_columns(hvt::BlockType type, hvt::ColumnEncoder& encoder);
  void pack_on_worker();
  void end_events_block();
  void end_side_block();

  OutputFile file_;
  hvt::BlockPacker packer_;
  // Content for the next blocks of definitions. The catalog sorts first, and the rest refers to it.
  std::map<hvt::BlockType, std::vector<std::string>> definitions_;
  std::map<SourceId, SourceStatus> statuses_;
  std::unique_ptr<EventBlock> filling_ = std::make_unique<EventBlock>(catalog());
  std::deque<std::unique_ptr<EventBlock>> packing_;  // Oldest first.
  std::vector<std::unique_ptr<EventBlock>> spare_;
  hvt::ColumnEncoder other_{catalog()};
  EventBuffer side_;
  hvt::StackWriter stacks_;
  OpenState open_{catalog()};
  size_t since_checkpoint_ = 0;
  bool has_copied_ = false;
  uint64_t records_on_disk_ = 0;
  std::vector<hvt::IndexEntry> index_;
};

}  // namespace hvtrace
