hvtrace_test(files-tests analysis_test.cpp import_test.cpp parsers_fuzz.cpp
  USES hvtrace_analysis hvtrace_import hvtrace_qemu hvtrace::reader GTest::gmock)
target_sources(hvtrace-bench PRIVATE files_bench.cpp)

# Configure with clang++ and -DCMAKE_CXX_FLAGS=-fsanitize=fuzzer-no-link,address to guide it by coverage.
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  add_executable(parsers-fuzz parsers_fuzz.cpp)
  target_link_libraries(parsers-fuzz PRIVATE hvtrace_analysis hvtrace_import)
  target_link_options(parsers-fuzz PRIVATE -fsanitize=fuzzer)
endif()
