// Gives a run's records their trace times and bounds, and sorts out those that cannot join the ordered
// stream.
#pragma once

#include "engine/marker_queue.hpp"
#include "engine/source_state.hpp"
#include "record/batch_builder.hpp"

namespace hvtrace {

class Normalizer {
 public:
  Normalizer(const ClockTree& clocks, MarkerQueue& markers, BatchBuilder& sink, bool drop_late)
      : clocks_(clocks), markers_(markers), sink_(sink), drop_late_(drop_late) {}

  // Afterwards the run holds only events at or after `horizon`, in order, and none before the lane's earlier
  // ones. The others have gone to the side path or into the ledger.
  void normalize(SourceState& source, LaneState& lane, Run& run, Nanos horizon);

 private:
  // The first `done` events have their times already.
  template <class Convert>
  void normalize_with(Convert convert, SourceState& source, LaneState& lane, Run& run, Nanos horizon,
                      size_t done = 0);
  void mark_loss(const LaneState& lane, const Run& run, Nanos horizon);

  const ClockTree& clocks_;
  MarkerQueue& markers_;
  BatchBuilder& sink_;
  bool drop_late_;
  std::vector<Event> side_;
};

}  // namespace hvtrace
