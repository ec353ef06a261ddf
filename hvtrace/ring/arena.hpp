// The shared memory of one source in one recording. The source makes it, sealed against shrinking; the
// collector believes nothing in it. Pages cost memory only once they are written. The collector maps just the
// first MiB and copies the rest with read calls, so no page of the log or the rings is ever charged to it.
//
//   | ArenaHeader | LaneControl x kMaxLanes | log of definitions | ring 0 | ring 1 | ...
//
// A new thread or event thus needs no message, and nothing published is lost when the process dies.
#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <string>

#include "base/handles.hpp"
#include "record/record.hpp"

namespace hvtrace {

inline constexpr size_t kMaxLanes = 4096;
inline constexpr size_t kMaxLogBytes = size_t{16} << 20;
inline constexpr size_t kMinRingBytes = size_t{4} << 10;
inline constexpr size_t kMaxRingBytes = size_t{1} << 30;

// A ring is filling, and worth reading between flushes, once one part in this many is in use.
inline constexpr uint32_t kFillingParts = 32;

// Set in a process's ticks that are of the cycle counter, not nanoseconds. The collector converts them.
inline constexpr Word kCyclesMark = Word{1} << 63;

// A place in a ring, as words and records since its start. Both wrap. They share one 64-bit store.
struct alignas(8) RingPosition {
  uint32_t words = 0;
  uint32_t records = 0;
};

// A ring has one writer and one reader, and each has a cache line of its own.
struct LaneControl {
  alignas(64) std::atomic<RingPosition> published;
  std::atomic<uint64_t> dropped;
  // Set from before the writer reads the clock until it has published.
  std::atomic<uint32_t> busy;
  std::atomic<uint64_t> speculated;  // Records that went to a speculation instead.
  // How many records the lane is to have published or dropped in all. What is missing at its end is lost.
  std::atomic<int64_t> expected;

  alignas(64) std::atomic<RingPosition> consumed;
  std::atomic<Tid> identified;  // The last `tid` that the collector has looked up.

  // Who writes to a thread lane now. The name is stored first.
  alignas(64) std::atomic<Tid> tid;
  std::array<std::atomic<Word>, 2> thread_name;
};
static_assert(sizeof(LaneControl) == 192 && std::atomic<RingPosition>::is_always_lock_free);

struct ArenaHeader {
  alignas(64) std::atomic<uint32_t> lanes;
  std::atomic<uint32_t> log_bytes;
  std::atomic<uint64_t> dropped_without_lane;
  std::atomic<uint32_t> exited;  // The process ended in good order.
  // Of the speculated records. Those that are neither when the source ends count as discarded.
  std::atomic<uint64_t> discarded;
  std::atomic<uint64_t> committed;
  // The collector sets this when it stops looking at the rings between flushes. A writer that has a new
  // thread or a filling ring clears it, and wakes the collector.
  std::atomic<uint32_t> collector_sleeps;
};

class Arena {
 public:
  // `ring_bytes` is a power of two within the limits. Both give nothing on failure.
  static std::optional<Arena> create(size_t ring_bytes);
  static std::optional<Arena> attach(Fd fd, size_t ring_bytes);

  const Fd& fd() const { return fd_; }
  Fd take_fd() { return std::move(fd_); }
  size_t ring_bytes() const { return ring_bytes_; }
  // For each lane that it has, fewer than kMaxLanes if the rings are large.
  size_t lane_capacity() const { return lanes_for(ring_bytes_); }

  ArenaHeader& header() const { return *reinterpret_cast<ArenaHeader*>(memory_.get()); }
  LaneControl& control(size_t lane) const { return reinterpret_cast<LaneControl*>(&header() + 1)[lane]; }
  // These two copy, and need the descriptor. They throw ProtocolError on failure.
  std::string read_log(size_t start, size_t bytes) const;
  void read_ring(size_t lane, uint32_t position, std::span<Word> out) const;

  // These two are for its creator only.
  char* log() const { return reinterpret_cast<char*>(memory_.get() + kLogOffset); }
  std::span<Word> ring(size_t lane) const {
    return {reinterpret_cast<Word*>(memory_.get() + kRingsOffset + lane * ring_bytes_),
            ring_bytes_ / sizeof(Word)};
  }

 private:
  static constexpr size_t kLogOffset = size_t{1} << 20;
  static constexpr size_t kRingsOffset = kLogOffset + kMaxLogBytes;
  static_assert(sizeof(ArenaHeader) + kMaxLanes * sizeof(LaneControl) <= kLogOffset);

  // 64 GiB of address space at most.
  static size_t lanes_for(size_t ring_bytes) { return std::min(kMaxLanes, (size_t{64} << 30) / ring_bytes); }
  static size_t bytes_for(size_t ring_bytes) { return kRingsOffset + lanes_for(ring_bytes) * ring_bytes; }

  static std::optional<Arena> map(Fd fd, size_t bytes, size_t ring_bytes);
  void read(size_t offset, void* out, size_t bytes) const;

  Arena(Fd fd, Mapping memory, size_t ring_bytes)
      : fd_(std::move(fd)), memory_(std::move(memory)), ring_bytes_(ring_bytes) {}

  Fd fd_;
  Mapping memory_;
  size_t ring_bytes_;
};

}  // namespace hvtrace
