// The collector's end of a lane's ring. The writer may be hostile, so positions are kept on this side and
// records are only looked at in a private copy.
#pragma once

#include "ring/arena.hpp"

namespace hvtrace {

class RingReader {
 public:
  RingReader(const Arena& arena, size_t lane) : arena_(&arena), lane_(lane) {}

  LaneControl& control() const { return arena_->control(lane_); }
  // Whether enough waits to be worth taking between flushes.
  bool filling() const {
    return words_before(control().published.load(std::memory_order_relaxed)) > ring_words() / kFillingParts;
  }

  // Notes how far the writer has come. Throws ProtocolError if that is impossible.
  void look();
  // Whether any of that, records or drops, has yet to be taken.
  bool pending() const { return words_before(seen_) > 0 || dropped_ != dropped_seen_; }
  // About a chunk's worth of it, in records whose lengths add up. Throws ProtocolError if there is no record.
  Chunk take();
  // Gives up all of it. Returns how many records that was.
  uint64_t skip();
  // How many records were expected, and have been neither taken nor skipped.
  uint64_t missing() const;

 private:
  size_t ring_words() const { return arena_->ring_bytes() / sizeof(Word); }
  uint32_t words_before(RingPosition published) const { return published.words - position_.words; }
  void copy_records(Chunk& chunk) const;

  const Arena* arena_;
  size_t lane_;
  RingPosition position_;
  RingPosition seen_;
  uint64_t records_ = 0;  // Up to position_, whose own count wraps.
  uint64_t dropped_ = 0;
  uint64_t dropped_seen_ = 0;
};

}  // namespace hvtrace
