# The archive, because hvtrace-dsp is static.
find_library(HVTRACE_RE2 libre2.a REQUIRED)

hvtrace_library(hvtrace_textlog textlog/line_parser.cpp textlog/line_splitter.cpp textlog/timestamp.cpp
  USES hvtrace_base PRIVATELY ${HVTRACE_RE2})
