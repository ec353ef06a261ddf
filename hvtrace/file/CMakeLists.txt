hvtrace_library(hvtrace_file block_file.cpp blocks.cpp column_decoder.cpp column_encoder.cpp cut.cpp
  definition_codec.cpp long_spans.cpp open_state.cpp seal.cpp side_blocks.cpp spill_file.cpp stack_table.cpp
  trace_file.cpp trace_writer.cpp trim_sink.cpp
  USES hvtrace_query
  PRIVATELY hvtrace_wire PkgConfig::zstd ${HVTRACE_XXHASH})
