#pragma once

#include <memory>

#include "base/output_file.hpp"
#include "record/sink.hpp"

namespace hvtrace {

// Writes the Fuchsia trace format.
std::unique_ptr<Sink> make_fxt_sink(OutputFile file);

}  // namespace hvtrace
