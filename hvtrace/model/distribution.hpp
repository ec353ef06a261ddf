// Percentiles of a stream of numbers, in bounded memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

namespace hvtrace {

// How many more values all distributions of one job may keep exactly: 32 MiB of them.
struct SampleBudget {
  size_t left = size_t{4} << 20;
};

// Keeps every value while the budget lasts. After that it counts them in buckets, each within 0.4% of its
// middle.
class Distribution {
 public:
  // `value` is finite. It stands for `weight` values, which is 1 while the distribution is exact.
  void add(double value, SampleBudget& budget, uint64_t weight = 1);

  uint64_t count() const { return count_; }
  bool exact() const { return buckets_.empty(); }
  // The least value that `percent` of all are at or below. Needs a value.
  double percentile(double percent) const;

 private:
  uint64_t count_ = 0;
  double min_ = 0;
  double max_ = 0;
  mutable std::vector<double> values_;              // In any order.
  std::unordered_map<uint64_t, uint64_t> buckets_;  // By the bits of the middle.
};

}  // namespace hvtrace
