// Writes a stream's records as one Parquet table, whose columns are the keys of JSON lines and a few more.
#pragma once

#include "base/output_file.hpp"
#include "record/sink.hpp"

namespace hvtrace {

// `host` is as for HostNames. Throws Error if this hvtrace was built without Parquet.
std::unique_ptr<Sink> make_parquet_sink(OutputFile file, const std::string& host);

}  // namespace hvtrace
