#include "export/rows.hpp"

#include <algorithm>

namespace hvtrace {
namespace {

constexpr size_t kFirstRows = 16;
// 16 MiB. A further row is used once.
constexpr size_t kMostOtherRows = size_t{1} << 20;

}  // namespace

bool Rows::Row::take(Nanos start, Nanos end) {
  // A span from the side path is older than what the row remembers.
  if (start < last_start) return false;
  size_t depth = open_ends.size();
  while (depth > 0 && open_ends[depth - 1] <= start) --depth;
  if (depth > 0 && (end > open_ends[depth - 1] || depth == kDepth)) return false;
  last_start = start;
  open_ends.resize(depth);
  open_ends.push_back(end);
  return true;
}

Rows::Id Rows::further_row(Nanos start, Nanos end, const Add& add) {
  for (Row& row : first_) {
    ++tries_;
    if (row.take(start, end)) return row.id;
  }
  if (first_.size() < kFirstRows) return first_.emplace_back(Row{add(), start, {end}}).id;
  Row& latest = first_.back();
  if (others_.size() < kMostOtherRows) {
    others_.emplace_back(latest.open_ends.front(), latest.id);
    std::push_heap(others_.begin(), others_.end(), std::greater());
  }
  if (others_.front().first <= start) {
    std::pop_heap(others_.begin(), others_.end(), std::greater());
    latest.id = others_.back().second;
    others_.pop_back();
  } else {
    latest.id = add();
  }
  latest.last_start = start;
  latest.open_ends.assign(1, end);
  return latest.id;
}

Rows::Id Rows::at_depth(size_t depth, const Add& add) {
  while (deep_.size() < depth / kDepth) deep_.push_back(add());
  return deep_[depth / kDepth - 1];
}

}  // namespace hvtrace
