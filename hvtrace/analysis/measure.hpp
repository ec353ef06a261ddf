// One function of `hvtrace agg`, such as p99(dur), and what it gathers for one group.
#pragma once

#include <map>

#include "model/distribution.hpp"
#include "query/expression.hpp"

namespace hvtrace::analysis {

struct Measure {
  enum class Function : uint8_t {
    kCount,
    kSum,
    kMin,
    kMax,
    kAvg,
    kStddev,
    kPercentile,
    kHist,  // From here on they are histograms.
    kLinearHist,
    kLogLinearHist,
  };

  bool is_histogram() const { return function >= Function::kHist; }
  bool is_duration() const {
    return function != Function::kCount && value && value->type() == query::Expression::Type::kDuration;
  }

  std::string text;  // As written.
  Function function = Function::kCount;
  std::optional<query::Expression> value{};  // Empty for count().
  double percent = 0;
  double low = 0;  // These three are for linear histograms.
  double high = 0;
  double step = 0;
  int steps = 10;  // In each power of ten of a log-linear one.
};

// Functions parted by commas. Throws UsageError, which names the column.
std::vector<Measure> parse_measures(std::string_view text);

// Counts the values with from <= value < to. An open end is infinite.
struct Bucket {
  double from;
  double to;
  uint64_t count = 0;
};

class Accumulator {
 public:
  // Ignores a value that is missing and, but for count(), one that is not a finite number.
  void add(const Measure& measure, const query::Datum& value, SampleBudget& budget);

  uint64_t count() const { return count_; }
  bool exact() const { return distribution_.exact(); }
  // Missing if it has seen no value, or is a histogram.
  query::Datum result(const Measure& measure) const;
  // From the first that is used to the last, with short runs of empty ones between them.
  std::vector<Bucket> buckets(const Measure& measure) const;

 private:
  uint64_t count_ = 0;
  query::Datum total_;  // The sum, the least or the greatest.
  double mean_ = 0;
  double squares_ = 0;  // Of the distances from the mean, as Welford keeps them.
  Distribution distribution_;
  std::map<double, Bucket> buckets_;  // By `from`.
};

}  // namespace hvtrace::analysis
