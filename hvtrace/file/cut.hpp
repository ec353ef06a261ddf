// A stretch of time from one .hvt file as another.
#pragma once

#include "base/output_file.hpp"
#include "file/trace_file.hpp"

namespace hvtrace {

// Blocks that lie wholly in the window are copied as they are stored. The ledgers count the rest as filtered.
void cut(TraceFile& trace, const Window& window, OutputFile output);

}  // namespace hvtrace
