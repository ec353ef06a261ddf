set(HVTRACE_INCLUDE_ROOT ${CMAKE_CURRENT_SOURCE_DIR})

# The layers, from the bottom up. A folder may include only those before it.
add_subdirectory(engine)
add_subdirectory(merge)
add_subdirectory(machines)
add_subdirectory(vm)
add_subdirectory(storage)
add_subdirectory(recorder)
add_subdirectory(service)
add_subdirectory(demo)
add_subdirectory(cli)
