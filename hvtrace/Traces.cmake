# Reading, writing, exporting and analysing traces.
hvtrace_library(hvtrace_file
  file/block_file.cpp file/blocks.cpp file/column_decoder.cpp file/column_encoder.cpp file/cut.cpp file/seal.cpp
  file/definition_codec.cpp file/open_state.cpp file/trace_file.cpp file/trace_writer.cpp
  USES hvtrace_base PRIVATELY PkgConfig::zstd ${HVTRACE_XXHASH})

hvtrace_library(hvtrace_query
  query/expression.cpp query/lexer.cpp query/parser.cpp query/subject.cpp query/where_sink.cpp
  USES hvtrace_base)

hvtrace_library(hvtrace_export
  export/chrome_sink.cpp export/ctf_sink.cpp export/filter_sink.cpp export/fxt_sink.cpp export/json_text.cpp
  export/outputs.cpp export/perfetto_sink.cpp export/text_sink.cpp export/thread_sink.cpp
  export/perfetto/kernel_events.cpp export/perfetto/track_events.cpp export/perfetto/tracks.cpp
  USES hvtrace_file)

hvtrace_library(hvtrace_analysis
  analysis/aggregator.cpp analysis/distribution.cpp analysis/measure.cpp analysis/queue_summary.cpp
  analysis/report.cpp analysis/report_html.cpp analysis/report_json.cpp analysis/slice_split.cpp
  analysis/survey.cpp analysis/vcpu_summary.cpp
  USES hvtrace_export hvtrace_query hvtrace_vcpus PRIVATELY fmt::fmt)

# Shared, so that a program needs none of the libraries behind it.
add_library(hvtrace_reader SHARED reader/reader.cpp)
target_link_libraries(hvtrace_reader PUBLIC hvtrace_headers PRIVATE hvtrace_file)
target_link_options(hvtrace_reader PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(hvtrace_reader PROPERTIES OUTPUT_NAME hvtrace-reader VERSION ${PROJECT_VERSION} SOVERSION 1)
add_library(hvtrace::reader ALIAS hvtrace_reader)
add_dependencies(product hvtrace_reader)
