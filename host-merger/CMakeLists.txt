set(HVTRACE_INCLUDE_ROOT ${CMAKE_CURRENT_SOURCE_DIR})

# The layers, from the bottom up. A folder may include only those before it.
add_subdirectory(engine)
add_subdirectory(merge)
add_subdirectory(machines)
add_subdirectory(vm)
add_subdirectory(storage)
add_subdirectory(recorder)
add_subdirectory(metrics)
add_subdirectory(service)
add_subdirectory(demo)
add_subdirectory(cli)

# GCC takes a source in a unity build for a header, and then objects to the lambdas in a coroutine's frame.
foreach(layer machines vm recorder service)
  target_compile_options(hvtrace_${layer} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endforeach()
