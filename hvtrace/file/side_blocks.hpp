// Merges a file's side blocks into one series in order of time, however many of them overlap.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "file/columns.hpp"
#include "file/spill_file.hpp"

namespace hvtrace::hvt {

// A block is read when the series reaches its first time. One span that began long before the rest of its
// block makes that early, so there may be no room to keep the block. It then takes these steps, and so is
// decoded at most twice:
//
//   unread ── room ─────────────────────────────► whole
//      └─ no room ─► its first few records ── room ─┘
//                          └─ no room ─► in a temporary file, and read from there a piece at a time
//
// A block with no long pause before its bulk is in use at once, and skips the middle step.
//
// Equal times go by the blocks' first times, and then by their order in the file.
class SideBlocks {
 public:
  // Gives the wanted events of a block, in order, which may point into `memory`. The second call for a block
  // has `again` set, and must give the same.
  using Read =
      std::function<std::span<const Event>(const IndexEntry& block, DecodedBlock& memory, bool again)>;

  // For whole blocks. Those that are not known to be in use may fill only a quarter.
  static constexpr size_t kRoomBytes = size_t{32} << 20;

  SideBlocks(std::vector<const IndexEntry*> blocks, Read read, size_t room_bytes = kRoomBytes);

  // Both throw Error if the temporary file fails.
  bool has_before(Nanos limit);
  // Some of the next events, all before `limit`. Empty only if there is none. Valid until the next call.
  std::span<const Event> take_before(Nanos limit);
  // No later than the next event.
  Nanos earliest() const { return heap_.empty() ? Nanos::max() : heap_.front().first; }

  // The memory that holds events.
  size_t held_bytes() const { return held_bytes_; }

 private:
  enum class Rest : uint8_t { kUnread, kInBlock, kSpilled, kNone };
  struct Block {
    const IndexEntry* entry;
    std::unique_ptr<DecodedBlock> memory{};
    std::span<const Event> left{};
    Rest rest = Rest::kUnread;  // Where the events after `left` are.
    Nanos rest_from{};
    uint64_t rest_at = 0;  // Their index in the block, or their offset in the temporary file.
  };

  void hold(Block& block, std::unique_ptr<DecodedBlock> memory, std::span<const Event> events);
  void release_spent();
  void decode(Block& block);
  void keep_first_few(Block& block, std::span<const Event> events, size_t count);
  void spill(Block& block, std::span<const Event> events);
  void read_spilled(Block& block);
  size_t pop();
  void push(size_t index);

  Read read_;
  size_t room_bytes_;
  std::vector<Block> blocks_;
  std::vector<std::pair<Nanos, size_t>> heap_;  // Each block's next time and index, the earliest on top.
  std::unique_ptr<DecodedBlock> scratch_;
  Block* spent_ = nullptr;  // The caller has its last events, so its memory goes at the next call.
  size_t held_bytes_ = 0;
  size_t whole_bytes_ = 0;  // The part of that in blocks which have nothing elsewhere.
  SpillFile spilled_{"cannot sort the trace's deferred records"};
  size_t spilled_blocks_ = 0;
};

}  // namespace hvtrace::hvt
