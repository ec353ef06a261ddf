// Pairs begins with ends among the records of one input, before the merge has given them the trace's ids.
#pragma once

#include "import/stage.hpp"
#include "model/slices.hpp"

namespace hvtrace::import {

template <class Note>
class StagedSlices {
 public:
  using Slice = typename SliceTracker<Note>::Slice;

  explicit StagedSlices(const Stage& stage)
      : slices_([&stage](SchemaId id) -> const std::string& { return stage.schemas[raw(id)].name; },
                kAnyDepth) {}

  Note& begin(LaneId lane, Tid tid, SchemaId schema) { return slices_.begin(stack_at(lane, tid), schema); }

  // Other tools' formats let an end have no name, or another than its begin. It then closes the innermost
  // slice. Null if none is open.
  const Slice* end(LaneId lane, Tid tid, SchemaId schema) {
    const auto named = slices_.end(stack_at(lane, tid), schema);
    return named.slice != nullptr || named.was_dropped ? named.slice
                                                       : slices_.end_innermost(stack_at(lane, tid)).slice;
  }

  uint64_t turned_away() const { return slices_.turned_away(); }

 private:
  static StackId stack_at(LaneId lane, Tid tid) {
    return StackId{uint64_t{raw(lane)} << 32 | static_cast<uint32_t>(tid)};
  }

  SliceTracker<Note> slices_;
};

}  // namespace hvtrace::import
