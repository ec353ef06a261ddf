# Reading, writing and exporting traces.
hvtrace_library(hvtrace_file
  file/block_file.cpp file/blocks.cpp file/column_decoder.cpp file/column_encoder.cpp
  file/definition_codec.cpp file/open_state.cpp file/trace_file.cpp file/trace_writer.cpp
  USES hvtrace_base PRIVATELY PkgConfig::zstd ${HVTRACE_XXHASH})

hvtrace_library(hvtrace_export
  export/filter_sink.cpp export/outputs.cpp export/perfetto_sink.cpp export/text_sink.cpp
  export/perfetto/kernel_events.cpp export/perfetto/track_events.cpp export/perfetto/tracks.cpp
  USES hvtrace_file)
