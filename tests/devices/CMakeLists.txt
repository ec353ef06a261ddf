# The manual's example, cut out of the manual and compiled as strict C99.
set(manual ${PROJECT_SOURCE_DIR}/docs/write-a-source.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${manual})
file(READ ${manual} page)
string(REGEX MATCH "```c\n([^`]*)```" example "${page}")
set(example "${CMAKE_MATCH_1}")
file(CONFIGURE OUTPUT example_source.c CONTENT "@example@" @ONLY)
add_executable(example-source ${CMAKE_CURRENT_BINARY_DIR}/example_source.c)
target_link_libraries(example-source PRIVATE hvtrace::sdk)

add_library(opencl_headers INTERFACE)
target_compile_definitions(opencl_headers INTERFACE CL_TARGET_OPENCL_VERSION=300
  CL_USE_DEPRECATED_OPENCL_1_1_APIS CL_USE_DEPRECATED_OPENCL_1_2_APIS)

add_library(faulty-icd MODULE faulty_icd.cpp)
target_link_libraries(faulty-icd PRIVATE opencl_headers hvtrace_base)
# As an included file, GCC would take it for a header, and object to its private base classes.
set_target_properties(faulty-icd PROPERTIES UNITY_BUILD OFF)
add_executable(opencl-app opencl_app.cpp)
target_link_libraries(opencl-app PRIVATE opencl_headers OpenCL::OpenCL Threads::Threads ${CMAKE_DL_LIBS})

hvtrace_test(device-tests dsp_log_test.cpp dsp_test.cpp opencl_test.cpp source_test.cpp
  USES GTest::gmock nlohmann_json::nlohmann_json hvtrace_dsp hvtrace_demo
  GUESTS RiscV.*)
add_dependencies(device-tests example-source faulty-icd opencl-app)

find_library(HVTRACE_CLBLAST clblast)
if(HVTRACE_CLBLAST)
  add_executable(blas-app blas_app.c)
  target_link_libraries(blas-app PRIVATE opencl_headers OpenCL::OpenCL ${HVTRACE_CLBLAST})
  add_dependencies(device-tests blas-app)
endif()

target_sources(hvtrace-bench PRIVATE devices_bench.cpp)
