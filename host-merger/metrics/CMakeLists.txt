hvtrace_library(hvtrace_metrics exposition.cpp thief_series.cpp vm_metrics.cpp USES hvtrace_model PRIVATELY fmt::fmt)
