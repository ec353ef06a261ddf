hvtrace_library(hvtrace_analysis aggregator.cpp distribution.cpp measure.cpp queue_summary.cpp report.cpp
  report_html.cpp report_json.cpp slice_split.cpp survey.cpp vcpu_summary.cpp
  USES hvtrace_export
  PRIVATELY fmt::fmt)
