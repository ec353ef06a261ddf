add_library(sdk-plugin MODULE plugin.cpp)
target_link_libraries(sdk-plugin PRIVATE hvtrace::sdk)

add_executable(sdk-app app.cpp)
target_link_libraries(sdk-app PRIVATE hvtrace::sdk Threads::Threads ${CMAKE_DL_LIBS})

# With no library, no optimization and the oldest standard that the header allows.
add_executable(sdk-compiled-out compiled_out.cpp)
target_link_libraries(sdk-compiled-out PRIVATE hvtrace_headers)
target_compile_options(sdk-compiled-out PRIVATE -O0)
set_target_properties(sdk-compiled-out PROPERTIES CXX_STANDARD 17)

hvtrace_test(sdk-tests application_test.cpp cycle_test.cpp hostile_test.cpp rig.cpp USES hvtrace_engine GTest::gmock)
add_dependencies(sdk-tests sdk-app sdk-compiled-out sdk-plugin)

add_executable(sdk-crowd crowd.cpp)
target_link_libraries(sdk-crowd PRIVATE hvtrace::sdk)
if(NOT HVTRACE_MISSING_FEATURES)
  hvtrace_test(crowd-tests crowd_test.cpp USES test_service GTest::gmock)
  add_dependencies(crowd-tests sdk-crowd traced-app)
endif()

add_executable(bench-writer writer.cpp)
target_link_libraries(bench-writer PRIVATE hvtrace::sdk Threads::Threads)
add_dependencies(hvtrace-bench bench-writer sdk-crowd)
target_sources(hvtrace-bench PRIVATE crowd_bench.cpp writer_bench.cpp)

find_library(HVTRACE_LTTNG_UST lttng-ust)
if(HVTRACE_LTTNG_UST)
  add_executable(bench-writer-lttng writer.cpp)
  target_compile_definitions(bench-writer-lttng PRIVATE WITH_LTTNG)
  target_include_directories(bench-writer-lttng PRIVATE .)
  target_link_libraries(bench-writer-lttng PRIVATE ${HVTRACE_LTTNG_UST} Threads::Threads ${CMAKE_DL_LIBS})
  add_dependencies(hvtrace-bench bench-writer-lttng)
endif()
