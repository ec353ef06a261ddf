// Runs an importer in a confined child, and brings what it stages to this process.
#pragma once

#include "import/confined.hpp"
#include "import/stage.hpp"

namespace hvtrace::import {

// `importer` gets the child's copy of `stage`, which must be empty. Of the clock, it may set the trace id and
// the shift, and take the rate away. A library that has strayed in memory may send anything, so all is
// checked, and more than `most_records` are taken for a loop. Throws Error as run_confined() does.
void read_confined(Stage& stage, const Confinement& limits, uint64_t most_records,
                   const std::function<void(Stage&)>& importer);

}  // namespace hvtrace::import
