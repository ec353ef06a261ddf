// The collector's end of a lane's ring. The writer may be hostile, so positions are kept on this side and
// records are only looked at in a private copy.
#pragma once

#include <vector>

#include "ring/arena.hpp"

namespace hvtrace {

class RingReader {
 public:
  RingReader(LaneControl& control, std::span<const Word> ring)
      : control_(&control),
        ring_(ring),
        position_(control.consumed.load(std::memory_order_relaxed)),
        dropped_(control.dropped_reported.load(std::memory_order_relaxed)) {}

  const LaneControl& control() const { return *control_; }
  // Whether enough waits to be worth taking between flushes.
  bool filling() const {
    return waiting(control_->published.load(std::memory_order_relaxed)) > ring_.size() / 32;
  }

  // Appends all that is published, and the drops since the last call. False if the writer's position is
  // impossible.
  bool drain(std::vector<Chunk>& chunks);
  // Of the last record that was not deferred.
  Ticks last_ticks() const { return last_ticks_; }

 private:
  uint32_t waiting(RingPosition published) const { return published.words - position_.words; }
  Chunk take(RingPosition published);

  LaneControl* control_;
  std::span<const Word> ring_;
  RingPosition position_;
  uint64_t dropped_;
  Ticks last_ticks_{};
};

}  // namespace hvtrace
