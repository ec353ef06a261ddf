// Writes what the model knows of a trace as Parquet tables. docs/tables.md has their columns.
#pragma once

#include "why/explain.hpp"

namespace hvtrace::analysis {

struct TableOptions {
  std::string folder;
  std::string host{};  // In place of the name that the trace has.
  Window window{};
  bool is_whole = true;  // The file is neither damaged nor cut short.
};

// Returns how many files it wrote. Throws Error, and then has added none unless the last step failed.
size_t write_tables(const why::Trace& trace, const TableOptions& options);

}  // namespace hvtrace::analysis
