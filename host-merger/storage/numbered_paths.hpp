// The names of snapshots and of rotated files.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/output_place.hpp"
#include "base/units.hpp"

namespace hvtrace {

// "trace.hvt" and 3 give "trace-0003.hvt".
std::vector<std::string> numbered(const std::vector<std::string>& paths, uint32_t number);
// The numbers with which `path` exists, in order.
std::vector<uint32_t> numbers_in_use(const std::string& path);
// When any of the paths was last written, on the wall clock. Nothing if none exists. A link counts as itself.
std::optional<Nanos> last_written(const std::vector<std::string>& paths);

// The first numbered paths that are not in use, nor the pattern of a rotation's files. With a `number`, the
// search begins there, and it becomes the one that was found.
std::vector<std::string> first_free(const std::vector<std::string>& paths, uint32_t* number = nullptr);

// Outputs or GuardedOutputs under the first free names, which `paths` becomes. Two writers that find the same
// name at once get different ones. Throws Error.
template <class Files>
std::unique_ptr<Files> open_first_free(std::vector<std::string>& paths, uint32_t* number = nullptr) {
  constexpr int kMaxRivals = 100;
  const std::vector<std::string> patterns = paths;
  for (int rivals = 0;; ++rivals) {
    try {
      paths = first_free(patterns, number);
      return std::make_unique<Files>(paths, OldOutput::kRefuse);
    } catch (const OutputTaken&) {
      if (rivals == kMaxRivals) throw;
    }
  }
}

}  // namespace hvtrace
