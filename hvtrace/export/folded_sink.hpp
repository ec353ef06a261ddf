#pragma once

#include <memory>

#include "base/output_file.hpp"
#include "record/sink.hpp"

namespace hvtrace {

// Writes folded stacks, as tools for flame graphs read them: "machine;program;outermost;...;innermost COUNT".
// It counts the samples of --profile, or, in a stream that has none, the records of --stack.
std::unique_ptr<Sink> make_folded_sink(OutputFile file);

}  // namespace hvtrace
