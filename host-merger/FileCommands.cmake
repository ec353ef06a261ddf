# The importers, and the commands that work on trace files.
hvtrace_library(hvtrace_import
  import/alignment.cpp import/draft.cpp import/fxt.cpp import/hvt.cpp import/importers.cpp import/input.cpp
  import/kdebug.cpp import/ktrace.cpp import/matching.cpp import/merge_files.cpp import/places.cpp
  import/spool.cpp import/stage.cpp import/text_log.cpp import/time_map.cpp
  USES hvtrace_file hvtrace_merge
  PRIVATELY hvtrace_collector hvtrace_query hvtrace_textlog fmt::fmt PkgConfig::zstd ZLIB::ZLIB)
hvtrace_optional_sources(hvtrace_import BABELTRACE import/ctf.cpp
  OTHERWISE import/absent.cpp USES PkgConfig::babeltrace2)
hvtrace_optional_sources(hvtrace_import TRACECMD import/trace_dat.cpp
  OTHERWISE import/absent.cpp USES PkgConfig::libtracecmd traceevent)
hvtrace_optional_sources(hvtrace_import RAPIDJSON import/chrome.cpp import/json_lines.cpp import/json_object.cpp
  OTHERWISE import/absent.cpp)

target_sources(hvtrace PRIVATE
  cli/agg.cpp cli/agg_output.cpp cli/dump.cpp cli/merge.cpp cli/progress.cpp cli/report.cpp cli/selection.cpp)
target_link_libraries(hvtrace PRIVATE hvtrace_analysis hvtrace_import)
