// The records of LTTng's modules name no thread. Their importer takes it from the switch before them,
// which a CPU's first records lack.
#pragma once

#include "import/stage.hpp"

namespace hvtrace::import {

// Gives such a record the thread that leaves at the next switch, unless records were lost before that. The
// stage must be sealed.
void fill_in_threads(Stage& stage);

}  // namespace hvtrace::import
