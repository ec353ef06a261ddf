// libtracecmd refuses a trace.dat that is cut short. In version 6 all that describes the file comes before
// the events, so a copy that says how much is left can be read.
#pragma once

#include <memory>
#include <set>

#include "base/files.hpp"

namespace hvtrace::import {

struct MendedTraceDat {
  std::string path() const { return folder / "trace.dat"; }

  TempFolder folder;
  uint64_t missing_bytes = 0;
  std::set<uint32_t> cut_cpus;
};

// Null unless the file is of version 6, and is cut within the events of its main buffer. Throws Error.
std::unique_ptr<MendedTraceDat> mend_cut_trace_dat(const std::string& path);

}  // namespace hvtrace::import
