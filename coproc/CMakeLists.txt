# Everything here is built on the public SDK alone, as a third party's would be.
set(HVTRACE_INCLUDE_ROOT ${CMAKE_CURRENT_SOURCE_DIR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${HVTRACE_PARTS_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${HVTRACE_PARTS_DIR})

# What the layers share. Each has a copy of its own.
hvtrace_library(hvtrace_layers
  common/brackets.cpp common/command.cpp common/event_table.cpp common/helper_thread.cpp common/source.cpp
  USES hvtrace::sdk Threads::Threads)

# hvtrace_layer(API SOURCES...): a library that a loader puts into programs. Its threads outlive a dlclose.
function(hvtrace_layer api)
  list(TRANSFORM ARGN PREPEND ${api}/)
  add_library(hvtrace-${api} MODULE ${ARGN})
  target_link_libraries(hvtrace-${api} PRIVATE hvtrace_layers ${CMAKE_DL_LIBS})
  target_link_options(hvtrace-${api} PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${api}/exports.map LINKER:-z,nodelete)
  add_dependencies(product hvtrace-${api})
endfunction()

if(HVTRACE_HAS_VULKAN)
  hvtrace_layer(vulkan batch.cpp device.cpp driver.cpp gpu.cpp gpu_clock.cpp label_hooks.cpp labels.cpp layer.cpp
    page.cpp queue.cpp queue_hooks.cpp)
  target_link_libraries(hvtrace-vulkan PRIVATE Vulkan::Headers)
  # In a folder of its own, since the loader reads every manifest there.
  configure_file(vulkan/hvtrace.json ${HVTRACE_PARTS_DIR}/vulkan/hvtrace.json COPYONLY)
endif()

if(HVTRACE_HAS_CUDA)
  hvtrace_layer(cuda activity.cpp call_kinds.cpp calls.cpp cupti.cpp device.cpp injection.cpp launches.cpp nvtx.cpp
    tracer.cpp)
  target_link_libraries(hvtrace-cuda PRIVATE cuda_headers)
endif()

if(HVTRACE_HAS_OPENCL)
  hvtrace_layer(opencl calls.cpp command.cpp device.cpp extensions.cpp layer.cpp profile.cpp queues.cpp quirks.cpp)
  # The newest headers hide command buffers and semaphores without the second.
  target_compile_definitions(hvtrace-opencl PRIVATE CL_TARGET_OPENCL_VERSION=300 CL_ENABLE_BETA_EXTENSIONS)

  # For programs that use the C++ bindings. Without the last, kernels are compiled as OpenCL C 2.0, which is
  # optional, and which PoCL 6 refuses.
  add_library(opencl_cpp INTERFACE)
  target_link_libraries(opencl_cpp INTERFACE OpenCL::OpenCL)
  target_compile_definitions(opencl_cpp INTERFACE
    CL_HPP_TARGET_OPENCL_VERSION=120 CL_HPP_MINIMUM_OPENCL_VERSION=120 CL_HPP_ENABLE_EXCEPTIONS
    CL_HPP_CL_1_2_DEFAULT_BUILD)

  add_executable(demo-server demo/server.cpp)
  target_link_libraries(demo-server PRIVATE hvtrace::sdk opencl_cpp)
  add_dependencies(product demo-server)
endif()

add_executable(demo-client demo/client.cpp demo/incident.cpp)
# A profile finds its callers by these.
target_compile_options(demo-client PRIVATE -fno-omit-frame-pointer)
target_link_libraries(demo-client PRIVATE hvtrace::sdk_static)
target_link_options(demo-client PRIVATE -static)

add_executable(demo-audio demo/audio.cpp)
target_link_libraries(demo-audio PRIVATE hvtrace::sdk)
add_subdirectory(check)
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
