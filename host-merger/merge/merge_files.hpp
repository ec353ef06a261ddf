// Feeds aligned inputs through the merge engine.
#pragma once

#include "import/alignment.hpp"
#include "record/catalog.hpp"
#include "record/sink.hpp"

namespace hvtrace::import {

// Gives the sink one ordered stream and finishes it. Returns what it defined. `on_progress` gets the number
// of records so far.
Catalog merge_files(const Alignment& alignment, Sink& sink,
                    const std::function<void(uint64_t)>& on_progress = {});

}  // namespace hvtrace::import
