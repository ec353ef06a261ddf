// Keeps the newest part of a stream in memory, compressed as in a file.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "file/blocks.hpp"
#include "file/columns.hpp"
#include "file/open_state.hpp"
#include "record/sink.hpp"

namespace hvtrace {

// Blocks never change, so a snapshot shares them with the recorder, and any thread may play it.
class Snapshot {
 public:
  // As a whole trace, which starts where no source's records have been evicted. Finishes the sink.
  void play(Sink& sink) const;

 private:
  friend class FlightRecorder;
  struct Packed {
    hvt::BlockHeader header;
    std::string bytes;
  };
  struct Block {
    Packed events;
    Packed context;  // What was open, and which sources were stalled, before its first event.
  };
  using Blocks = std::deque<std::shared_ptr<const Block>>;

  Catalog catalog_;
  Blocks ordered_;
  Blocks side_;
  Nanos complete_from_{};
};

class FlightRecorder final : public Sink {
 public:
  explicit FlightRecorder(uint64_t bytes);

  Snapshot snapshot();
  // Evicts all that it has.
  void clear();

  void write(const SharedBatch& batch) override;
  void flush() override {}
  void finish() override {}

 private:
  void add(std::span<const Event> events);
  void add_side(std::span<const Event> events);
  Snapshot::Packed pack(hvt::ColumnEncoder& encoder);
  Snapshot::Packed pack_context();
  void note_stalls(std::span<const Event> events);
  void keep(Snapshot::Blocks& blocks, Snapshot::Block block);
  void end_ordered_block();
  void end_side_block();
  void evict();

  uint64_t limit_;
  size_t block_records_;
  uint64_t bytes_ = 0;
  Snapshot kept_;
  hvt::BlockPacker packer_;
  hvt::ColumnEncoder ordered_{kept_.catalog_};
  hvt::ColumnEncoder other_{kept_.catalog_};
  Snapshot::Packed context_;
  OpenState open_{kept_.catalog_};
  std::map<SourceId, EventBuffer> stalled_;  // Each one's marker, until its next record.
  EventBuffer side_;
};

}  // namespace hvtrace
