#pragma once

#include <memory>

#include "base/output_file.hpp"
#include "export/perfetto_options.hpp"
#include "record/sink.hpp"

namespace hvtrace {

// Writes a Perfetto trace, in which each guest is a machine of its own. Nothing touches the file before the
// first events, flush() or finish().
std::unique_ptr<Sink> make_perfetto_sink(OutputFile file, PerfettoOptions options = {});

}  // namespace hvtrace
