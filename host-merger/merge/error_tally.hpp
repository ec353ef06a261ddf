// Rounds a source's error bounds, and keeps their maximum and median in fixed memory.
#pragma once

#include <bit>
#include <vector>

#include "base/units.hpp"

namespace hvtrace {

class ErrorTally {
 public:
  // Returns the bound rounded up to 6 significant bits: at most 3% wider, and far cheaper to store.
  Nanos add(Nanos error) {
    const auto value = static_cast<uint64_t>(error.count());
    const int shift = std::max(0, static_cast<int>(std::bit_width(value)) - kBits);
    const size_t bucket =
        (static_cast<size_t>(shift) << (kBits - 1)) + ((value + (uint64_t{1} << shift) - 1) >> shift);
    if (bucket >= counts_.size()) counts_.resize(bucket + 1);
    ++counts_[bucket];
    ++total_;
    return value_of(bucket);
  }

  Nanos max() const { return counts_.empty() ? 0ns : value_of(counts_.size() - 1); }
  Nanos median() const {
    uint64_t seen = 0;
    for (size_t bucket = 0; bucket < counts_.size(); ++bucket) {
      seen += counts_[bucket];
      if (seen * 2 >= total_) return value_of(bucket);
    }
    return 0ns;
  }
  uint64_t total() const { return total_; }

 private:
  static constexpr int kBits = 6;

  static Nanos value_of(size_t bucket) {
    const size_t shift = std::max<size_t>(bucket >> (kBits - 1), 1) - 1;
    return Nanos{static_cast<int64_t>((bucket - (shift << (kBits - 1))) << shift)};
  }

  std::vector<uint64_t> counts_;
  uint64_t total_ = 0;
};

}  // namespace hvtrace
