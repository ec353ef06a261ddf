hvtrace_library(hvtrace_query expression.cpp lexer.cpp parser.cpp subject.cpp where_sink.cpp
  USES hvtrace_model)
