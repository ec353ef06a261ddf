#include "analysis/measure.hpp"

#include <array>
#include <cmath>
#include <limits>

#include "base/text.hpp"
#include "query/lexer.hpp"

namespace hvtrace::analysis {
namespace {

using query::Datum;
using query::Lexer;
using query::Token;
using Function = Measure::Function;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kMaxLinearBuckets = 10'000;
constexpr size_t kMaxEmptyRun = 64;

// In the order of Function.
const std::vector<std::string>& function_names() {
  static const std::vector<std::string> kNames{"count",  "sum",        "min",  "max",   "avg",
                                               "stddev", "percentile", "hist", "lhist", "llhist"};
  return kNames;
}

double take_number(Lexer& lexer, const std::string& usage) {
  const bool listed = lexer.accept(",");
  const bool negative = listed && lexer.accept("-");
  if (!listed || lexer.peek().type != Token::Type::kNumber) {
    lexer.fail(lexer.peek().start, "a number is missing; write " + usage);
  }
  return (negative ? -1 : 1) * lexer.take().number.number();
}

// Returns whether the name gives the percentage, as in p99.9.
bool parse_name(Lexer& lexer, Measure& measure) {
  const Token word = lexer.take();
  const auto found = std::find(function_names().begin(), function_names().end(), word.text);
  if (word.type == Token::Type::kWord && found != function_names().end()) {
    measure.function = static_cast<Function>(found - function_names().begin());
    return false;
  }
  const std::string name = word.text == "median" ? "p50" : word.text;
  const char* const end = name.data() + name.size();
  if (name.size() < 2 || name[0] != 'p' ||
      std::from_chars(name.data() + 1, end, measure.percent).ptr != end) {
    lexer.fail(word.start,
               "this is no function; write count(), or sum, min, max, avg, stddev, p99, hist, lhist "
               "or llhist of a field, as in hist(dur)");
  }
  measure.function = Function::kPercentile;
  return true;
}

void parse_parameters(Lexer& lexer, Measure& measure, bool has_percent, size_t start) {
  if (measure.function == Function::kPercentile) {
    if (!has_percent) measure.percent = take_number(lexer, "percentile(dur, 99)");
    if (!(measure.percent >= 0 && measure.percent <= 100))
      lexer.fail(start, "give a percentile from 0 to 100");
  } else if (measure.function == Function::kLinearHist) {
    for (double* number : {&measure.low, &measure.high, &measure.step}) {
      *number = take_number(lexer, "lhist(VALUE, FROM, TO, STEP)");
    }
    const double buckets = (measure.high - measure.low) / measure.step;
    if (!(measure.step > 0 && buckets > 0 && buckets <= kMaxLinearBuckets)) {
      lexer.fail(start, "FROM must be below TO, and STEP must cut that into at most 10,000 buckets");
    }
  } else if (measure.function == Function::kLogLinearHist && lexer.peek().text == ",") {
    const double steps = take_number(lexer, "llhist(VALUE, STEPS)");
    if (!(steps >= 10 && steps <= 1000) || std::fmod(steps, 10) != 0) {
      lexer.fail(start, "STEPS must be a multiple of 10, up to 1000");
    }
    measure.steps = static_cast<int>(steps);
  }
}

Measure parse_measure(Lexer& lexer) {
  const size_t start = lexer.peek().start;
  Measure measure;
  const bool has_percent = parse_name(lexer, measure);
  const bool counts = measure.function == Function::kCount;
  if (!counts || lexer.peek().text == "(") {
    lexer.expect("(");
    if (const size_t at = lexer.peek().start; !counts || lexer.peek().text != ")") {
      if (measure.value.emplace(lexer).type() == query::Expression::Type::kText && !counts) {
        lexer.fail(at, "this is text, where a number is needed; group by it with --by");
      }
    }
    parse_parameters(lexer, measure, has_percent, start);
    lexer.expect(")");
  }
  measure.text = lexer.since(start);
  return measure;
}

Bucket bucket_for(const Measure& measure, double value) {
  if (measure.function == Function::kLinearHist) {
    if (value < measure.low) return {-kInfinity, measure.low};
    if (value >= measure.high) return {measure.high, kInfinity};
    // The small term puts 0.3 into [0.3, 0.4), which rounding would not.
    const double index = std::floor((value - measure.low) / measure.step + 1e-12);
    return {measure.low + index * measure.step,
            std::min(measure.high, measure.low + (index + 1) * measure.step)};
  }
  if (value < 1) return value < 0 ? Bucket{-kInfinity, 0} : Bucket{0, 1};
  if (measure.function == Function::kHist) {
    const double from = std::ldexp(1, std::ilogb(value));
    return {from, 2 * from};
  }
  double next_power = 10;
  while (next_power <= value && next_power < 1e300) next_power *= 10;
  const double width = next_power / measure.steps;
  const double index = std::floor(value / width + 1e-12);
  return {index * width, (index + 1) * width};
}

bool less(const Datum& left, const Datum& right) {
  const bool whole = left.type == Datum::Type::kInteger && right.type == Datum::Type::kInteger;
  return whole ? left.integer < right.integer : left.number() < right.number();
}

}  // namespace

std::vector<Measure> parse_measures(std::string_view text) {
  Lexer lexer(text);
  std::vector<Measure> measures;
  do {
    measures.push_back(parse_measure(lexer));
  } while (lexer.accept(","));
  if (lexer.peek().type != Token::Type::kEnd) lexer.fail(lexer.peek().start, "put a comma between functions");
  return measures;
}

void Accumulator::add(const Measure& measure, const Datum& value, SampleBudget& budget) {
  if (measure.function == Function::kCount) {
    count_ += value.type != Datum::Type::kMissing ? 1 : 0;
    return;
  }
  const double number = value.number();
  if (!value.is_number() || !std::isfinite(number)) return;
  const Datum plain = value.type == Datum::Type::kReal ? Datum::of_real(number) : Datum::of(value.integer);
  const bool first = ++count_ == 1;
  if (measure.is_histogram()) {
    const Bucket bucket = bucket_for(measure, number);
    ++buckets_.try_emplace(bucket.from, bucket).first->second.count;
  } else if (measure.function == Function::kPercentile) {
    distribution_.add(number, budget);
  } else if (measure.function == Function::kStddev) {
    const double distance = number - mean_;
    mean_ += distance / static_cast<double>(count_);
    squares_ += distance * (number - mean_);
  } else if (measure.function == Function::kMin || measure.function == Function::kMax) {
    if (first || less(plain, total_) == (measure.function == Function::kMin)) total_ = plain;
  } else if (first) {
    total_ = plain;
  } else {
    const bool whole = total_.type == Datum::Type::kInteger && plain.type == Datum::Type::kInteger;
    total_ = whole ? Datum::of(total_.integer + plain.integer) : Datum::of_real(total_.number() + number);
  }
}

Datum Accumulator::result(const Measure& measure) const {
  if (measure.function == Function::kCount) return Datum::of(count_);
  if (count_ == 0 || measure.is_histogram()) return {};
  const auto count = static_cast<double>(count_);
  if (measure.function == Function::kAvg) return Datum::of_real(total_.number() / count);
  if (measure.function == Function::kStddev) return Datum::of_real(std::sqrt(squares_ / count));
  if (measure.function == Function::kPercentile)
    return Datum::of_real(distribution_.percentile(measure.percent));
  return total_;
}

std::vector<Bucket> Accumulator::buckets(const Measure& measure) const {
  std::vector<Bucket> all;
  for (const auto& [from, used] : buckets_) {
    std::vector<Bucket> gap;
    for (double at = all.empty() ? from : all.back().to; at < from && gap.size() <= kMaxEmptyRun;) {
      at = gap.emplace_back(bucket_for(measure, at)).to;
    }
    if (gap.size() <= kMaxEmptyRun) all.insert(all.end(), gap.begin(), gap.end());
    all.push_back(used);
  }
  return all;
}

}  // namespace hvtrace::analysis
