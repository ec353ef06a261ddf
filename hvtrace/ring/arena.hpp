// The shared memory of one source. The source makes it, sealed against shrinking, and keeps it for life; the
// collector maps it and believes nothing in it. Pages cost memory only once they are touched.
//
//   | ArenaHeader | LaneControl x kMaxLanes | log of definitions | ring 0 | ring 1 | ...
//
// A new thread or event thus needs no message, and nothing published is lost when the process dies.
#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "base/handles.hpp"
#include "record/record.hpp"

namespace hvtrace {

inline constexpr size_t kMaxLanes = 4096;
inline constexpr size_t kMaxLogBytes = size_t{16} << 20;
inline constexpr size_t kMinRingBytes = size_t{4} << 10;
inline constexpr size_t kMaxRingBytes = size_t{1} << 30;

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

  alignas(64) std::atomic<RingPosition> consumed;
  std::atomic<uint64_t> dropped_reported;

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
};

class Arena {
 public:
  // `ring_bytes` is a power of two within the limits. Both give nothing on failure.
  static std::optional<Arena> create(size_t ring_bytes);
  static std::optional<Arena> attach(Fd fd, size_t ring_bytes);

  const Fd& fd() const { return fd_; }
  size_t ring_bytes() const { return ring_bytes_; }
  // For each lane that it has, fewer than kMaxLanes if the rings are large.
  size_t lane_capacity() const { return lanes_for(ring_bytes_); }

  ArenaHeader& header() const { return *reinterpret_cast<ArenaHeader*>(memory_.get()); }
  LaneControl& control(size_t lane) const { return reinterpret_cast<LaneControl*>(&header() + 1)[lane]; }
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

  Arena(Fd fd, Mapping memory, size_t ring_bytes)
      : fd_(std::move(fd)), memory_(std::move(memory)), ring_bytes_(ring_bytes) {}

  Fd fd_;
  Mapping memory_;
  size_t ring_bytes_;
};

}  // namespace hvtrace
