hvtrace_library(hvtrace_storage excerpt.cpp flight_recorder.cpp guarded_outputs.cpp kept_files.cpp
  numbered_paths.cpp rotation.cpp snapshots.cpp storage.cpp trigger.cpp
  USES hvtrace_analysis)
