hvtrace_library(hvtrace_query expression.cpp extension.cpp gpu_job_sink.cpp lexer.cpp outlook.cpp parser.cpp slice_edges.cpp
  slice_frames.cpp slice_output.cpp slice_sink.cpp slice_spec.cpp subject.cpp wait_sink.cpp where_sink.cpp
  USES hvtrace_model
  PRIVATELY ${HVTRACE_XXHASH})
