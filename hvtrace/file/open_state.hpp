// The earlier events that still matter at a point in a trace: the begins of open slices, and the last switch
// on each CPU, which says what runs there. Checkpoints, cuts, snapshots and rotated files start with them.
#pragma once

#include <span>
#include <vector>

#include "model/slices.hpp"
#include "record/catalog.hpp"

namespace hvtrace {

class OpenState {
 public:
  explicit OpenState(const Catalog& catalog) : catalog_(catalog), slices_(catalog) {}

  void update(std::span<const Event> events);
  // Gives up the slices of programs that have ended, for a stream whose statuses follow their records.
  void forget_ended_programs();
  // In order of time, and for equal times in the stream's order. Valid until the next call.
  std::span<const Event> events();

 private:
  enum class Effect : uint8_t { kNone, kBegins, kEnds, kSwitches };

  struct Kept {
    OwnedEvent event;
    uint64_t number = 0;  // Its place in the stream, from 1.
  };

  struct Lane {
    Kept last_switch;
    Tid tid = kNoTid;  // Of its last begin or end.
  };

  void keep(Kept& kept, const Event& event);
  void change_thread(Lane& lane, const Event& event);

  const Catalog& catalog_;
  std::vector<Effect> effects_;  // By schema.
  bool any_effect_ = false;
  SliceTracker<Kept> slices_;
  std::vector<Lane> lanes_;
  uint64_t kept_count_ = 0;
  std::vector<Event> sorted_;
};

}  // namespace hvtrace
