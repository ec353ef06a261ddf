hvtrace_library(hvtrace_storage excerpt.cpp flight_recorder.cpp guarded_outputs.cpp numbered_paths.cpp
  rotation.cpp storage.cpp trigger.cpp
  USES hvtrace_export)
