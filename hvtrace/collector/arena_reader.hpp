// Turns what a local source has put in its arena into reports.
#pragma once

#include <map>

#include "collector/reporter.hpp"
#include "ring/ring_reader.hpp"

namespace hvtrace {

class ArenaReader {
 public:
  ArenaReader(Arena arena, LocalSourceId source, Pid pid, const Reporter& report)
      : arena_(std::move(arena)), source_(source), pid_(pid), report_(report) {}

  // These three throw ProtocolError if the arena's content is impossible.
  void drain();
  // Only the rings that are filling. Returns whether there were any.
  bool drain_filling();
  // `now` was read before the call. Returns a time before which no thread has a record left to publish.
  Nanos drain_up_to(Nanos now);

  bool exited() const { return arena_.header().exited != 0; }

 private:
  struct Lane {
    RingReader ring;
    bool announced = false;
    Tid tid = kNoTid;
    Nanos idle_at{};  // No record before this time was under way.
  };

  void find_lanes();
  void read_log();
  void drain_lane(size_t index);
  void name_thread(Lane& lane);

  Arena arena_;
  LocalSourceId source_;
  Pid pid_;
  const Reporter& report_;
  std::vector<Lane> lanes_;
  std::map<LocalLaneId, LaneSpec> queues_;
  size_t log_read_ = 0;
  uint64_t dropped_without_lane_ = 0;
  Nanos last_flush_{};
  std::vector<Chunk> chunks_;
};

}  // namespace hvtrace
