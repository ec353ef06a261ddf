#pragma once

#include <memory>

#include "base/output_file.hpp"
#include "export/explained_slice.hpp"
#include "record/sink.hpp"

namespace hvtrace {

// Writes a Perfetto trace, in which each guest is a machine of its own. Nothing touches the file before the
// first events, flush() or finish().
std::unique_ptr<Sink> make_perfetto_sink(OutputFile file, std::vector<ExplainedSlice> explained = {});

}  // namespace hvtrace
