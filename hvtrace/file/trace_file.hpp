// Reads a .hvt file.
#pragma once

#include <functional>
#include <set>

#include "file/block_file.hpp"
#include "file/columns.hpp"
#include "file/long_spans.hpp"
#include "file/stack_table.hpp"
#include "file/window.hpp"
#include "record/sink.hpp"

namespace hvtrace {

// A sink that keeps the file's ids, and so can take its blocks undecoded.
class BlockSink : public Sink {
 public:
  // A block of events or a checkpoint, as it is stored. The counts leave out markers and a checkpoint's
  // copies.
  virtual void copy(std::string_view block, std::span<const uint32_t> records_by_lane) = 0;
};

class TraceFile {
 public:
  // Throws Error if the file is missing, is not a trace, or has a newer format.
  explicit TraceFile(std::string path);

  // Machines, sources, lanes, schemas and ledgers. Thread names come with replay().
  const Catalog& catalog() const { return catalog_; }
  const hvt::BlockFile& file() const { return file_; }

  // Between two times that are counted from the start of the trace.
  Window window(std::optional<Nanos> from, std::optional<Nanos> to) const;
  // Gives the sink all definitions and the window's events, the side path woven in, then finishes it.
  // Damaged blocks are left out, and counted.
  void replay(Sink& sink, const Window& window = {});
  // The same, but with each block that needs no change left whole.
  void replay_blocks(BlockSink& sink, const Window& window);
  // As replay(), in steps, each of which gives the sink a bounded number of events. The first gives it
  // the catalog alone, and the last returns false.
  std::function<bool()> start_replay(Sink& sink, const Window& window = {});

  // Checks every block's checksum.
  void verify();
  // Among the blocks read so far.
  size_t damaged_blocks() const { return damaged_.size(); }
  bool complete() const { return file_.ended() && damaged_.empty(); }
  // The end of the last record.
  Nanos last_time() const;
  // By all replays so far, for tests of how that grows.
  uint64_t records_decoded() const { return records_decoded_; }

 private:
  class Replay;

  void read_definitions(const hvt::IndexEntry& block, const std::function<void(const Definition&)>& apply);
  void read_stacks();
  bool read_events(const hvt::IndexEntry& block, hvt::DecodedBlock& out);
  std::span<const Event> events_for(const Window& window, const hvt::IndexEntry& block,
                                    hvt::DecodedBlock& memory);

  hvt::BlockFile file_;
  Catalog catalog_;
  size_t catalog_definitions_ = 0;  // In the blocks of type kCatalog.
  std::set<uint64_t> damaged_;      // By offset.
  std::string content_;
  hvt::LongSpans long_spans_;
  uint64_t records_decoded_ = 0;
  std::shared_ptr<hvt::StackReader> stacks_;  // Null before the first replay. Batches point into it.
};

}  // namespace hvtrace
