hvtrace_library(hvtrace_import alignment.cpp confined.cpp draft.cpp fxt.cpp guest_fit.cpp host_fit.cpp hvt.cpp importers.cpp
  input.cpp kdebug.cpp kernel_records.cpp ktrace.cpp matching.cpp migrations.cpp
  nested_ties.cpp places.cpp recognition.cpp
  running_threads.cpp spool.cpp stage.cpp stage_relay.cpp systrace.cpp text_log.cpp time_map.cpp writer_clock.cpp
  meaning/lttng_functions.cpp meaning/meaning.cpp meaning/trace_markers.cpp meaning/zephyr.cpp
  perfetto/bundles.cpp perfetto/clocks.cpp perfetto/file.cpp perfetto/packets.cpp perfetto/sequence.cpp
  perfetto/track_events.cpp
  USES hvtrace_export
  PRIVATELY hvtrace_kernel hvtrace_profile hvtrace_textlog hvtrace_wire fmt::fmt PkgConfig::zstd ZLIB::ZLIB)
hvtrace_optional_sources(hvtrace_import BABELTRACE
  ctf/ctf.cpp ctf/fields.cpp ctf/graph.cpp ctf/lttng_kernel.cpp ctf/salvage.cpp ctf/stream.cpp
  OTHERWISE absent.cpp USES PkgConfig::babeltrace2)
if(babeltrace2_VERSION VERSION_GREATER_EQUAL 2.1)
  target_compile_definitions(hvtrace_import PRIVATE HVTRACE_READS_CTF_2)
endif()
hvtrace_optional_sources(hvtrace_import TRACECMD trace_dat.cpp trace_dat_cut.cpp trace_dat_fields.cpp
  OTHERWISE absent.cpp USES PkgConfig::libtracecmd traceevent)
hvtrace_optional_sources(hvtrace_import RAPIDJSON chrome.cpp chrome_events.cpp json_lines.cpp json_object.cpp
  OTHERWISE absent.cpp)
hvtrace_optional_sources(hvtrace_import CSV csv.cpp OTHERWISE absent.cpp USES ${HVTRACE_LIBCSV})
hvtrace_optional_sources(hvtrace_import RE2 ftrace_text.cpp kernel_text.cpp perf_script.cpp
  OTHERWISE absent.cpp USES ${HVTRACE_RE2})
