// Turns what a local source has put in its arena into reports.
//
// One call takes kTurnBytes at most, from its lanes in turn. So a source cannot keep the collector from the
// others, or hand the merger more than that before the merger can let go of some.
#pragma once

#include <deque>
#include <map>

#include "ring/ring_reader.hpp"
#include "sources/programs/translator.hpp"
#include "sources/reporter.hpp"
#include "wire/local_messages.hpp"

namespace hvtrace {

// Its functions throw ProtocolError if the arena's content is impossible.
class ArenaReader {
 public:
  static constexpr size_t kTurnBytes = size_t{8} << 20;
  static constexpr size_t kRingsInLastTurn = 8;

  ArenaReader(Arena arena, LocalSourceId source, Translator translator, const Reporter& report)
      : arena_(std::move(arena)), source_(source), translator_(std::move(translator)), report_(report) {}
  ArenaReader(const ArenaReader&) = delete;

  void identify_threads();
  // Only the rings that are filling. Returns whether there were any.
  bool drain_filling();
  // `now` was read before the call. Returns a time before which no thread has a record left to publish.
  Nanos drain_up_to(Nanos now);
  // Whether the last turn left records behind.
  bool backlog() const { return !pending_.empty(); }

  // What is published from now on is ignored.
  void seal();
  // After that: takes a longer turn, and counts as lost the rest and all that was expected in vain.
  void finish();

  // Asks the writers to wake the collector, or not to.
  void set_sleeping(bool sleeping) const { arena_.header().collector_sleeps = sleeping ? 1 : 0; }
  bool exited() const { return arena_.header().exited != 0; }

 private:
  struct Lane {
    RingReader ring;
    Translator::Lane known{};
    Nanos idle_at{};  // No record before this time is still to be taken.
    bool announced = false;
    bool was_busy = false;
    bool queued = false;  // In pending_.
  };

  void find_lanes();
  void read_log();
  void define(local::LogEntry& entry);
  void identify_thread(Lane& lane);
  void look(size_t index);
  void take_turn(size_t bytes);
  size_t take_chunk(size_t index);
  void report_dropped(uint64_t more_lost, uint64_t discarded);

  Arena arena_;
  LocalSourceId source_;
  Translator translator_;
  const Reporter& report_;
  std::vector<Lane> lanes_;
  std::deque<size_t> pending_;  // Lanes with something to take, in the order of their turns.
  std::map<LocalLaneId, LaneSpec> queues_;
  size_t log_read_ = 0;
  size_t log_weight_ = 0;
  uint64_t dropped_without_lane_ = 0;
  uint64_t discarded_ = 0;
  Nanos last_flush_{};
  bool sealed_ = false;
};

}  // namespace hvtrace
