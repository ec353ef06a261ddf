# The programs and the stand-ins that the GPU layers are tested with.
function(hvtrace_gpu_part name)
  target_include_directories(${name} PRIVATE .. ${PROJECT_SOURCE_DIR}/coproc ${PROJECT_SOURCE_DIR}/hvtrace)
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS} ${ARGN})
  add_dependencies(gpu-test-parts ${name})
endfunction()
add_custom_target(gpu-test-parts)
add_dependencies(gpu-test-parts gpu-check-parts)

add_executable(vulkan-app vulkan_app.cpp)
hvtrace_gpu_part(vulkan-app vulkan_context)

# Each manifest has a folder of its own, since older loaders take the order of layers from that of the folders.
function(hvtrace_test_layer name library)
  configure_file(layer.json.in ${PROJECT_BINARY_DIR}/tests/layers/${name}/layer.json @ONLY)
endfunction()
find_program(HVTRACE_GLSLANG glslangValidator)
if(HVTRACE_GLSLANG)
  # At once, so that the header is there for the linter too.
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS odd_clock.comp)
  execute_process(COMMAND ${HVTRACE_GLSLANG} -V --vn kOddClock -o odd_clock.new ${CMAKE_CURRENT_SOURCE_DIR}/odd_clock.comp
    WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
  file(COPY_FILE ${CMAKE_CURRENT_BINARY_DIR}/odd_clock.new ${CMAKE_CURRENT_BINARY_DIR}/odd_clock.h ONLY_IF_DIFFERENT)
  add_library(odd-gpu MODULE odd_gpu.cpp)
  target_include_directories(odd-gpu SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_options(odd-gpu PRIVATE LINKER:-z,nodelete)
  hvtrace_gpu_part(odd-gpu Vulkan::Headers)
  hvtrace_test_layer(VK_LAYER_TEST_odd_gpu ${PROJECT_BINARY_DIR}/tests/libodd-gpu.so)
endif()
hvtrace_test_layer(VK_LAYER_TEST_again ${HVTRACE_PARTS_DIR}/libhvtrace-vulkan.so)

if(HVTRACE_HAS_CUDA)
  add_library(cuda-stand-in SHARED cupti_stand_in.cpp driver_stand_in.cpp)
  set_target_properties(cuda-stand-in PROPERTIES
    OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/cuda)
  add_custom_command(TARGET cuda-stand-in POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E create_symlink libcuda.so.1 ${PROJECT_BINARY_DIR}/tests/cuda/libcupti.so.13)
  hvtrace_gpu_part(cuda-stand-in cuda_headers)
  add_executable(cuda-app cuda_app.cpp)
  hvtrace_gpu_part(cuda-app cuda-stand-in cuda_headers)
  add_executable(nvtx-app nvtx_app.cpp)
  hvtrace_gpu_part(nvtx-app cuda_headers)
  set(cuda_tests cuda_test.cpp)
endif()

add_executable(vgem-app vgem_app.cpp)
target_link_options(vgem-app PRIVATE -static)
hvtrace_gpu_part(vgem-app)

hvtrace_test(gpu-tests brackets_test.cpp ${cuda_tests} drm_test.cpp imported_test.cpp vulkan_test.cpp
  USES GTest::gmock nlohmann_json::nlohmann_json hvtrace_layers hvtrace_query)
add_dependencies(gpu-tests gpu-test-parts)

target_sources(hvtrace-bench PRIVATE vulkan_bench.cpp)
