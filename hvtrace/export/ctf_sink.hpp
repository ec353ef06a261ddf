#pragma once

#include <memory>

#include "base/output_folder.hpp"
#include "record/sink.hpp"

namespace hvtrace {

// Writes a CTF 1.8 trace, which is a folder. The folder must outlive the sink.
std::unique_ptr<Sink> make_ctf_sink(OutputFolder& folder);

}  // namespace hvtrace
