// What the makers of a report's tables share.
#pragma once

#include <algorithm>

#include "analysis/report.hpp"
#include "model/distribution.hpp"

namespace hvtrace::analysis {

using Row = std::vector<Cell>;

inline Cell percentile(const Distribution& durations, double rank) {
  return durations.count() == 0 ? Cell() : Cell(Nanos{static_cast<int64_t>(durations.percentile(rank))});
}

inline Cell id_cell(int32_t id) { return id < 0 ? Cell() : Cell(int64_t{id}); }

// By the durations in one column, longest first.
inline void keep_longest(std::vector<Row>& rows, size_t column, size_t most = SIZE_MAX) {
  std::stable_sort(rows.begin(), rows.end(), [column](const Row& a, const Row& b) {
    return std::get<Nanos>(a[column]) > std::get<Nanos>(b[column]);
  });
  rows.resize(std::min(rows.size(), most));
}

}  // namespace hvtrace::analysis
