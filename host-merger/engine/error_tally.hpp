// Rounds a source's error bounds, and keeps their maximum and median in fixed memory.
#pragma once

#include <bit>
#include <numeric>
#include <utility>
#include <vector>

#include "base/units.hpp"

namespace hvtrace {

class ErrorTally {
 public:
  // Up to 6 significant bits: at most 3% wider, and far cheaper to store.
  static Nanos rounded(Nanos error) { return round_up(error).value; }

  // Returns the bound, rounded.
  Nanos add(Nanos error, uint64_t records = 1) {
    const auto [bucket, value] = round_up(error);
    if (bucket >= counts_.size()) [[unlikely]]
      counts_.resize(bucket + 1);
    counts_[bucket] += records;
    return value;
  }

  // Adds bounds that change slowly. It rounds only those that leave the bucket of the one before, and the
  // tally has them all once it is destroyed.
  class Series {
   public:
    explicit Series(ErrorTally& tally) : tally_(tally) {}
    Series(const Series&) = delete;
    ~Series() { book(); }

    Nanos add(Nanos error) {
      if (error > top_ || error <= below_) [[unlikely]] {
        book();
        top_ = tally_.add(error, 0);
        bucket_ = round_up(error).bucket;
        below_ = bucket_ == 0 ? -1ns : value_of(bucket_ - 1);
      }
      ++records_;
      return top_;
    }

   private:
    void book() {
      if (records_ > 0) tally_.counts_[bucket_] += std::exchange(records_, 0);
    }

    ErrorTally& tally_;
    size_t bucket_ = 0;
    Nanos below_{};  // The bucket has the bounds above this, up to `top_`.
    Nanos top_{};
    uint64_t records_ = 0;
  };

  Nanos max() const { return counts_.empty() ? 0ns : value_of(counts_.size() - 1); }
  Nanos median() const {
    const uint64_t total = std::accumulate(counts_.begin(), counts_.end(), uint64_t{0});
    uint64_t seen = 0;
    for (size_t bucket = 0; bucket < counts_.size(); ++bucket) {
      seen += counts_[bucket];
      if (seen * 2 >= total) return value_of(bucket);
    }
    return 0ns;
  }

 private:
  static constexpr int kBits = 6;

  struct Rounded {
    size_t bucket;
    Nanos value;
  };

  static Rounded round_up(Nanos error) {
    const auto value = static_cast<uint64_t>(error.count());
    const auto shift = static_cast<size_t>(std::bit_width(value | uint64_t{1} << (kBits - 1)) - kBits);
    const uint64_t digits = (value + (uint64_t{1} << shift) - 1) >> shift;
    return {(shift << (kBits - 1)) + digits, Nanos{static_cast<int64_t>(digits << shift)}};
  }
  static Nanos value_of(size_t bucket) {
    const size_t shift = std::max<size_t>(bucket >> (kBits - 1), 1) - 1;
    return Nanos{static_cast<int64_t>((bucket - (shift << (kBits - 1))) << shift)};
  }

  std::vector<uint64_t> counts_;
};

}  // namespace hvtrace
