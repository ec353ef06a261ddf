#pragma once

#include <string>
#include <vector>

#include "record/catalog.hpp"

namespace hvtrace {

// A sentence for each way in which records are missing, or their times are in doubt.
std::vector<std::string> ledger_notes(const Catalog& catalog);

}  // namespace hvtrace
