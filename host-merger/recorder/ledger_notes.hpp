// What a summary says of a trace's sources. It stays short however many there are.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "record/catalog.hpp"

namespace hvtrace {

// One source, or several that are told of together.
struct SourceGroup {
  const SourceInfo* first = nullptr;  // In the catalog.
  std::string name;                   // "worker", "worker ×300" or "12 others".
  SourceStatus status{};
  std::array<uint64_t, raw(Ending::kLast) + 1> endings{};  // How many ended in each way.
  bool one_sided = false;                                  // One with records has such a clock.
};

// By machine. On a machine with many sources, those of one name are a group; if the groups are still many,
// the least of them are one.
std::vector<SourceGroup> group_sources(const Catalog& catalog);

// A sentence for each way in which records are missing, or their times are in doubt.
std::vector<std::string> ledger_notes(const Catalog& catalog);

}  // namespace hvtrace
