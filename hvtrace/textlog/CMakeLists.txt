hvtrace_library(hvtrace_textlog line_splitter.cpp timestamp.cpp
  USES hvtrace_clock)
hvtrace_optional_sources(hvtrace_textlog RE2 line_parser.cpp OTHERWISE absent.cpp USES ${HVTRACE_RE2})
