// Slices that start at one time nest by their lengths, whatever order their file has them in.
#pragma once

#include "import/stage.hpp"

namespace hvtrace::import {

// Reorders each lane's records of equal time so that a span comes after the slices around it, and before
// those inside it. All other records keep their order. The stage must be sealed.
void nest_ties(Stage& stage);

}  // namespace hvtrace::import
