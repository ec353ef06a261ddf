hvtrace_library(hvtrace_textlog textlog/line_splitter.cpp textlog/timestamp.cpp USES hvtrace_base)
hvtrace_optional_sources(hvtrace_textlog RE2 textlog/line_parser.cpp OTHERWISE textlog/absent.cpp USES ${HVTRACE_RE2})
