// Shows what `agg` has gathered.
#pragma once

#include "analysis/aggregator.hpp"

namespace hvtrace::cli {

std::string aggregates_as_text(const analysis::Aggregator& aggregator);
std::string aggregates_as_json(const analysis::Aggregator& aggregator);

}  // namespace hvtrace::cli
