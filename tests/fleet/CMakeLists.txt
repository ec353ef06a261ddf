hvtrace_test(fleet-tests engines.cpp hosts_merge_test.cpp metrics_test.cpp parquet_test.cpp prometheus_test.cpp
  queries_test.cpp snapshots_test.cpp tables_test.cpp
  USES test_guests test_service test_stories hvtrace_metrics hvtrace_storage GTest::gmock nlohmann_json::nlohmann_json
  GUESTS Queries.DuckDb*:RealWaits.*:RealMetrics.*
  SLOW_GUESTS
    spark Queries.Spark*
    prometheus RealMetrics.Prometheus*)
add_dependencies(fleet-tests traced-app disk-requests)
target_sources(hvtrace-bench PRIVATE fleet_bench.cpp)
