# Everything here is built on the public SDK alone, as a third party's would be.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${HVTRACE_PARTS_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${HVTRACE_PARTS_DIR})

add_library(hvtrace-opencl MODULE
  opencl/calls.cpp opencl/device.cpp opencl/layer.cpp opencl/profile.cpp opencl/queues.cpp)
target_compile_definitions(hvtrace-opencl PRIVATE CL_TARGET_OPENCL_VERSION=300)
target_link_libraries(hvtrace-opencl PRIVATE hvtrace::sdk)
target_link_options(hvtrace-opencl PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/opencl/exports.map LINKER:-z,nodelete)

add_executable(demo-client demo/client.cpp)
target_link_libraries(demo-client PRIVATE hvtrace::sdk_static)
target_link_options(demo-client PRIVATE -static)

add_executable(demo-server demo/server.cpp)
target_compile_definitions(demo-server PRIVATE
  CL_HPP_TARGET_OPENCL_VERSION=120 CL_HPP_MINIMUM_OPENCL_VERSION=120 CL_HPP_ENABLE_EXCEPTIONS)
target_link_libraries(demo-server PRIVATE hvtrace::sdk OpenCL::OpenCL)

add_dependencies(product hvtrace-opencl demo-client demo-server)
