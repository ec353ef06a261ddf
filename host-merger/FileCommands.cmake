# The commands that work on trace files.
target_sources(hvtrace PRIVATE cli/dump.cpp)
