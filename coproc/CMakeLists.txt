# Everything here is built on the public SDK alone, as a third party's would be.
set(HVTRACE_INCLUDE_ROOT ${CMAKE_CURRENT_SOURCE_DIR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${HVTRACE_PARTS_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${HVTRACE_PARTS_DIR})

if(HVTRACE_HAS_OPENCL)
  add_library(hvtrace-opencl MODULE
    opencl/calls.cpp opencl/command.cpp opencl/device.cpp opencl/layer.cpp opencl/profile.cpp opencl/queues.cpp)
  target_compile_definitions(hvtrace-opencl PRIVATE CL_TARGET_OPENCL_VERSION=300)
  target_link_libraries(hvtrace-opencl PRIVATE hvtrace::sdk)
  target_link_options(hvtrace-opencl PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/opencl/exports.map LINKER:-z,nodelete)

  add_executable(demo-server demo/server.cpp)
  target_compile_definitions(demo-server PRIVATE
    CL_HPP_TARGET_OPENCL_VERSION=120 CL_HPP_MINIMUM_OPENCL_VERSION=120 CL_HPP_ENABLE_EXCEPTIONS
    # Otherwise kernels are compiled as OpenCL C 2.0, which is optional, and which PoCL 6 refuses.
    CL_HPP_CL_1_2_DEFAULT_BUILD)
  target_link_libraries(demo-server PRIVATE hvtrace::sdk OpenCL::OpenCL)
  add_dependencies(product hvtrace-opencl demo-server)
endif()

add_executable(demo-client demo/client.cpp demo/incident.cpp)
# A profile finds its callers by these.
target_compile_options(demo-client PRIVATE -fno-omit-frame-pointer)
target_link_libraries(demo-client PRIVATE hvtrace::sdk_static)
target_link_options(demo-client PRIVATE -static)

add_executable(demo-audio demo/audio.cpp)
target_link_libraries(demo-audio PRIVATE hvtrace::sdk)
add_subdirectory(firmware)

# Of core it takes only the text-log parser, with the plumbing under it, and the command line.
hvtrace_library(hvtrace_dsp
  dsp/description.cpp dsp/log_clock.cpp dsp/log_input.cpp dsp/log_source.cpp dsp/log_spec.cpp dsp/region.cpp
  dsp/ring_reader.cpp dsp/ring_source.cpp dsp/trace_buffer.cpp
  USES hvtrace::sdk_static hvtrace_textlog)
# Static, like the agent, so that it can be copied into any guest.
add_executable(hvtrace-dsp dsp/main.cpp)
target_link_libraries(hvtrace-dsp PRIVATE hvtrace_dsp)
target_link_options(hvtrace-dsp PRIVATE -static)
set_target_properties(hvtrace-dsp PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_dependencies(product hvtrace-dsp demo-audio demo-client)
