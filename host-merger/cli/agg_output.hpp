// Shows what `agg` has gathered.
#pragma once

#include "analysis/aggregator.hpp"

namespace hvtrace::cli {

std::string aggregates_as_text(const analysis::Aggregator& aggregator);
std::string aggregates_as_json(const analysis::Aggregator& aggregator);
// Those of one period of --every, which is counted from the trace's start. The JSON is one line.
std::string period_as_text(const analysis::Aggregator& aggregator, Nanos from, Nanos to);
std::string period_as_json(const analysis::Aggregator& aggregator, Nanos from, Nanos to);

}  // namespace hvtrace::cli
