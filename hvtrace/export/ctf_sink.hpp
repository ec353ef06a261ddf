#pragma once

#include <memory>

#include "record/sink.hpp"

namespace hvtrace {

// Writes a CTF 1.8 trace, which is a folder: a new or empty one, or one that an earlier export made.
// Throws Error for any other.
std::unique_ptr<Sink> make_ctf_sink(const std::string& folder);

}  // namespace hvtrace
