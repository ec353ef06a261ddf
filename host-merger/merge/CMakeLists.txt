hvtrace_library(hvtrace_merge merge_files.cpp
  USES hvtrace_engine hvtrace_import
  PRIVATELY fmt::fmt)
