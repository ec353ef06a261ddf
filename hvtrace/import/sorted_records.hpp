// One input's records, in order of time.
#pragma once

#include <span>

#include "import/input.hpp"
#include "record/event.hpp"

namespace hvtrace::import {

// The events have the ids of the input's Stage. Their times and durations are still on the input's own clock.
class SortedRecords {
 public:
  virtual ~SortedRecords() = default;

  // Starts reading from the first record.
  virtual void rewind() = 0;
  // The next few thousand records at most, or none after the last. Valid until the next call.
  virtual std::span<const Event> next() = 0;
};

inline Stamp stamp_of(const Event& record) { return Stamp{record.time.count()}; }

}  // namespace hvtrace::import
