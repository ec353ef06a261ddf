hvtrace_library(hvtrace_import alignment.cpp confined.cpp draft.cpp fxt.cpp hvt.cpp importers.cpp input.cpp
  kdebug.cpp ktrace.cpp matching.cpp places.cpp spool.cpp stage.cpp stage_relay.cpp text_log.cpp time_map.cpp
  USES hvtrace_export
  PRIVATELY hvtrace_kernel hvtrace_textlog hvtrace_wire fmt::fmt PkgConfig::zstd ZLIB::ZLIB)
hvtrace_optional_sources(hvtrace_import BABELTRACE ctf.cpp OTHERWISE absent.cpp USES PkgConfig::babeltrace2)
hvtrace_optional_sources(hvtrace_import TRACECMD trace_dat.cpp
  OTHERWISE absent.cpp USES PkgConfig::libtracecmd traceevent)
hvtrace_optional_sources(hvtrace_import RAPIDJSON chrome.cpp json_lines.cpp json_object.cpp OTHERWISE absent.cpp)
