hvtrace_library(hvtrace_profile elf_image.cpp image_cache.cpp perf_ring.cpp process_table.cpp profile_config.cpp
  profile_source.cpp sample_codec.cpp sampler.cpp user_stack.cpp
  USES hvtrace_kernel hvtrace_model
  PRIVATELY elfutils)
