// The query engines, and the other programs that a fleet's operator has.
#pragma once

#include <nlohmann/json.hpp>

#include "support/needs.hpp"

#define NEEDS_PARQUET() \
  NEEDS(::access(built("lib/hvtrace/hvtrace-parquet").c_str(), X_OK) == 0, "this build has no Parquet")
#define NEEDS_TOOL(path) NEEDS(::access(tool(path).c_str(), X_OK) == 0, "run .ci/tools to get " + tool(path))

namespace hvtrace::test {

using Json = nlohmann::json;
using Rows = std::vector<Words>;

inline constexpr const char* kDuckDb = "duckdb/bin/duckdb";
inline constexpr const char* kSpark = "spark/pyspark/bin/spark-sql";
inline constexpr const char* kPromtool = "prometheus/usr/bin/promtool";

// The rows of one answer, as text. With `tables`, fleet/duckdb.sql has made views of that folder. A failure
// fails the test.
Rows ask_duckdb(const std::string& sql, const std::string& tables = {});
std::string one_value(const std::string& sql, const std::string& tables = {});

struct SparkAnswers {
  std::vector<Rows> answers;
  size_t busy_executors = 0;  // The processes that ran tasks.
};
// On a cluster of two executors on loopback.
SparkAnswers ask_spark(const Words& queries, const std::string& tables);

}  // namespace hvtrace::test
