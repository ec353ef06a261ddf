# The importers, and the commands that work on trace files.
find_package(ZLIB REQUIRED)
find_path(HVTRACE_RAPIDJSON rapidjson/reader.h REQUIRED)

hvtrace_library(hvtrace_import
  import/alignment.cpp import/chrome.cpp import/ctf.cpp import/draft.cpp import/fxt.cpp import/hvt.cpp
  import/importers.cpp import/input.cpp import/json_lines.cpp import/json_object.cpp import/kdebug.cpp
  import/ktrace.cpp import/matching.cpp import/merge_files.cpp import/places.cpp import/spool.cpp
  import/stage.cpp import/text_log.cpp import/time_map.cpp import/trace_dat.cpp
  USES hvtrace_file hvtrace_merge
  PRIVATELY hvtrace_collector hvtrace_query hvtrace_textlog fmt::fmt PkgConfig::zstd ZLIB::ZLIB)

# An importer whose library is missing says so when it is asked to read.
function(hvtrace_optional_importer source macro module package)
  pkg_check_modules(${module} QUIET IMPORTED_TARGET ${module})
  if(${module}_FOUND)
    set_source_files_properties(${source} PROPERTIES COMPILE_DEFINITIONS ${macro})
    target_link_libraries(hvtrace_import PRIVATE PkgConfig::${module} ${ARGN})
  else()
    message(STATUS "Building without the importer ${source}; ${package} adds it")
  endif()
endfunction()
hvtrace_optional_importer(import/ctf.cpp HVTRACE_HAS_BABELTRACE babeltrace2 libbabeltrace2-dev)
hvtrace_optional_importer(import/trace_dat.cpp HVTRACE_HAS_TRACECMD libtracecmd libtracecmd-dev traceevent)

target_sources(hvtrace PRIVATE
  cli/agg.cpp cli/agg_output.cpp cli/dump.cpp cli/merge.cpp cli/progress.cpp cli/report.cpp cli/selection.cpp)
target_link_libraries(hvtrace PRIVATE hvtrace_analysis hvtrace_import)
