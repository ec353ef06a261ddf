#include "model/distribution.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace hvtrace {
namespace {

// Keeps 7 of a double's 52 fraction bits. Small whole numbers have no more, and stand for themselves.
uint64_t bucket_of(double value) {
  constexpr uint64_t kDropped = (uint64_t{1} << 45) - 1;
  const auto bits = std::bit_cast<uint64_t>(value);
  return (bits & kDropped) == 0 ? bits : (bits & ~kDropped) | (kDropped + 1) / 2;
}

}  // namespace

void Distribution::add(double value, SampleBudget& budget, uint64_t weight) {
  min_ = count_ == 0 ? value : std::min(min_, value);
  max_ = count_ == 0 ? value : std::max(max_, value);
  count_ += weight;
  if (exact() && budget.left > 0) {
    --budget.left;
    values_.push_back(value);
    return;
  }
  if (exact()) {
    for (const double kept : values_) ++buckets_[bucket_of(kept)];
    budget.left += values_.size();
    values_ = std::vector<double>();
  }
  buckets_[bucket_of(value)] += weight;
}

double Distribution::percentile(double percent) const {
  // The small term keeps 99.9% of 1,000 from rounding up past 999.
  const double place = std::ceil(percent * static_cast<double>(count_) / 100 - 1e-7);
  const uint64_t rank = std::clamp<uint64_t>(static_cast<uint64_t>(std::max(place, 1.0)), 1, count_);
  if (exact()) {
    const auto wanted = values_.begin() + static_cast<ptrdiff_t>(rank - 1);
    std::nth_element(values_.begin(), wanted, values_.end());
    return *wanted;
  }
  std::vector<std::pair<double, uint64_t>> in_order;
  in_order.reserve(buckets_.size());
  for (const auto& [bits, count] : buckets_) in_order.emplace_back(std::bit_cast<double>(bits), count);
  std::sort(in_order.begin(), in_order.end());
  uint64_t seen = 0;
  for (const auto& [middle, count] : in_order) {
    seen += count;
    if (seen >= rank && rank < count_) return std::clamp(middle, min_, max_);
  }
  return max_;
}

}  // namespace hvtrace
