// How each source of a trace fared, for people.
#pragma once

#include <string>
#include <vector>

#include "record/catalog.hpp"
#include "recorder/ledger_notes.hpp"

namespace hvtrace::cli {

// Columns are as wide as their widest cell. `alignment` has an l or an r for each.
std::string format_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment);

// A row for each source, or group of them: records, losses, error bound, clock and ending.
std::string source_table(const Catalog& catalog);

}  // namespace hvtrace::cli
