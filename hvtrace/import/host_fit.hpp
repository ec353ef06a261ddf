// Places the trace of one host against that of another, with a bound.
#pragma once

#include "import/alignment.hpp"
#include "import/migrations.hpp"

namespace hvtrace::import {

// By the VMs that migrated between the two, or as another part of the same recording. Nothing if neither
// holds.
std::optional<Aligned> fit_host(Stage& stage, const Aligned& other, std::span<const Move> moves);

// `map` has the two machines' wall clocks agree. This bounds it by what their time services said, or else
// leaves it unbounded, with a warning.
void bound_by_wall_clocks(TimeMap& map, const Stage& stage, const Stage& reference);

}  // namespace hvtrace::import
