hvtrace_library(hvtrace_analysis aggregator.cpp device_tables.cpp flame_graph.cpp html.cpp latency_chart.cpp measure.cpp
  periods.cpp report.cpp report_html.cpp report_json.cpp survey.cpp tables/folder.cpp tables/tables.cpp
  vcpu_summary.cpp waterfall.cpp
  why_page.cpp
  USES hvtrace_export hvtrace_why
  PRIVATELY fmt::fmt ${HVTRACE_XXHASH})
