// Closes a .hvt file whose writer ran out of room.
#pragma once

#include <optional>
#include <string>

#include "record/catalog.hpp"

namespace hvtrace {

struct Sealed {
  uint64_t kept = 0;
  uint64_t lost = 0;
};

// Ends the file with the ledgers of `whole`, the trace that it was to be, in which the records that it lacks
// are booked as lost. That takes no new space: it goes over the torn last block, and over whole ones if it
// must. Nothing, and the file is as it was, if it is too small for that. Throws Error.
// `path` is an OutputFile's content_path(), since the file's name may lead elsewhere by now.
std::optional<Sealed> seal(const std::string& path, const Catalog& whole);

}  // namespace hvtrace
