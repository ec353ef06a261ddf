// One status for several sources.
#pragma once

#include <algorithm>

#include "record/definitions.hpp"

namespace hvtrace {

// `sum` starts as an empty status. Its bounds are the widest, so its median is an upper limit, and its ending
// is the last in the order of Ending.
inline void add_status(SourceStatus& sum, const SourceStatus& status) {
  for (const auto count : {&Ledger::produced, &Ledger::written, &Ledger::late, &Ledger::deferred})
    sum.ledger.*count += status.ledger.*count;
  for (const Fate& fate : kFates) sum.ledger.*fate.count += status.ledger.*fate.count;
  sum.ending = std::max(sum.ending, status.ending);
  sum.max_error = std::max(sum.max_error, status.max_error);
  sum.median_error = std::max(sum.median_error, status.median_error);
  sum.clock_breaks = std::max(sum.clock_breaks, status.clock_breaks);
  if (sum.clock_method.empty()) sum.clock_method = status.clock_method;
  if (!status.clock_method.empty() && sum.clock_method != status.clock_method) sum.clock_method = "various";
}

}  // namespace hvtrace
