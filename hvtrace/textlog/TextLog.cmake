pkg_check_modules(re2 REQUIRED IMPORTED_TARGET re2)

hvtrace_library(hvtrace_textlog textlog/line_parser.cpp textlog/line_splitter.cpp textlog/timestamp.cpp
  USES hvtrace_base PRIVATELY PkgConfig::re2)
