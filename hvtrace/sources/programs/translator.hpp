// Gives a local source's records the collector's thread ids and times.
#pragma once

#include <map>

#include "clock/cycle_map.hpp"
#include "record/record.hpp"
#include "record/schema.hpp"
#include "sources/programs/namespaces.hpp"

namespace hvtrace {

class Translator {
 public:
  // What is known of one lane.
  struct Lane {
    Tid claimed = kNoTid;  // Its thread, as the source knows it,
    Tid tid = kNoTid;      // and as we do, if it is known to be the source's.
    Nanos last_time{};     // Of the last record that was not deferred, if its clock is the machine's.
  };

  // `offset` is that of the source's ticks. `cycles` is null unless they may be of the cycle counter.
  explicit Translator(Namespaces namespaces, Nanos offset = {}, CycleClock* cycles = nullptr)
      : namespaces_(std::move(namespaces)), offset_(offset), cycles_(cycles) {}

  Pid pid() const { return namespaces_.pid(); }
  void begin_round() { namespaces_.begin_round(); }
  // After the records of a turn were seen to be published.
  void begin_turn();

  void define(LocalSchemaId id, const Schema& schema);
  // The lane has a new thread. Returns whether that is the source's own.
  bool identify(Lane& lane, Tid claimed);
  // The records' lengths add up. Returns the bound on the times that it made.
  Nanos translate(Lane& lane, Chunk& chunk);

 private:
  CycleMap::Piece piece_at(Ticks reading);
  void shift_times(Word* record, bool in_cycles) const;

  Namespaces namespaces_;
  Nanos offset_;
  CycleClock* cycles_;
  bool sampled_ = false;                          // The cycle counter, in this turn.
  std::map<LocalSchemaId, uint64_t> time_masks_;  // Kept only if there is an offset.
};

}  // namespace hvtrace
