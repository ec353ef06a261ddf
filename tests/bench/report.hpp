// The benchmarks' results as one table of medians.
#pragma once

#include <benchmark/benchmark.h>

#include <map>

namespace hvtrace::test {

// A benchmark gets a row by setting the counter `hvtrace`, and `peer` if it has one; targets.hpp says what
// they mean. All other counters follow the table.
class Report final : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context& /*context*/) override { return true; }
  // Tells standard error of the progress.
  void ReportRuns(const std::vector<Run>& runs) override;

  bool empty() const { return results_.empty(); }
  std::string text() const;
  std::string json() const;
  // A missed target is a result. A benchmark that could not run, or that lost an event, is a failure.
  bool failed() const;

  struct Result {
    std::string name;
    std::string error{};
    std::map<std::string, std::vector<double>> counters{};  // A value for each repetition.
  };

 private:
  std::vector<Result> results_;
};

}  // namespace hvtrace::test
