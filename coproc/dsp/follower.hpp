// What hvtrace-dsp follows: a ring or a log.
#pragma once

#include <hvtrace/source.h>

#include "base/handles.hpp"
#include "base/units.hpp"

namespace hvtrace::dsp {

using OwnedSource = Owned<hvt_source, hvt_source_unregister>;

// The clock of samples and watermarks.
inline Nanos machine_now() { return Nanos{hvt_now()}; }

class Follower {
 public:
  virtual ~Follower() = default;

  // Main thread, over and over. Takes in what is new, then waits a little for more. Throws Error.
  virtual void step() = 0;
};

}  // namespace hvtrace::dsp
