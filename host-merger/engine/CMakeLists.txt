hvtrace_library(hvtrace_engine absolute_clock_sink.cpp clock_tree.cpp engine.cpp interleaver.cpp
  marker_queue.cpp normalizer.cpp run.cpp
  USES hvtrace_record)
