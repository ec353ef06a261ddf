#pragma once

#include <memory>

#include "base/output_file.hpp"
#include "record/sink.hpp"

namespace hvtrace {

// Writes the Trace Event Format of Chrome, as a JSON object.
std::unique_ptr<Sink> make_chrome_sink(OutputFile file);

}  // namespace hvtrace
