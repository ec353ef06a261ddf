// Rounds a source's error bounds, and keeps their maximum and median in fixed memory.
#pragma once

#include <bit>
#include <vector>

#include "base/units.hpp"

namespace hvtrace {

class ErrorTally {
 public:
  // Up to 6 significant bits: at most 3% wider, and far cheaper to store.
  static Nanos rounded(Nanos error) { return value_of(bucket_of(error)); }

  // Returns the bound, rounded.
  Nanos add(Nanos error, uint64_t records = 1) {
    const size_t bucket = bucket_of(error);
    if (bucket >= counts_.size()) counts_.resize(bucket + 1);
    counts_[bucket] += records;
    total_ += records;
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

 private:
  static constexpr int kBits = 6;

  static size_t bucket_of(Nanos error) {
    const auto value = static_cast<uint64_t>(error.count());
    const int shift = std::max(0, static_cast<int>(std::bit_width(value)) - kBits);
    return (static_cast<size_t>(shift) << (kBits - 1)) + ((value + (uint64_t{1} << shift) - 1) >> shift);
  }
  static Nanos value_of(size_t bucket) {
    const size_t shift = std::max<size_t>(bucket >> (kBits - 1), 1) - 1;
    return Nanos{static_cast<int64_t>((bucket - (shift << (kBits - 1))) << shift)};
  }

  std::vector<uint64_t> counts_;
  uint64_t total_ = 0;
};

}  // namespace hvtrace
