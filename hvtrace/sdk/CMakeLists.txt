add_library(hvtrace_sdk_objects OBJECT
  c_interface.cpp discovery.cpp process.cpp registry.cpp sites.cpp source.cpp source_clock.cpp threads.cpp)
target_link_libraries(hvtrace_sdk_objects PRIVATE hvtrace_ring hvtrace_wire)

add_library(hvtrace_sdk SHARED $<TARGET_OBJECTS:hvtrace_sdk_objects>)
add_library(hvtrace_sdk_static STATIC $<TARGET_OBJECTS:hvtrace_sdk_objects>)
foreach(sdk hvtrace_sdk hvtrace_sdk_static)
  target_link_libraries(${sdk} PUBLIC hvtrace_headers PRIVATE hvtrace_ring hvtrace_wire)
endforeach()
set_target_properties(hvtrace_sdk PROPERTIES OUTPUT_NAME hvtrace VERSION ${PROJECT_VERSION} SOVERSION 1)
# nodelete: its service threads outlive a dlclose.
target_link_options(hvtrace_sdk PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
add_library(hvtrace::sdk ALIAS hvtrace_sdk)
add_library(hvtrace::sdk_static ALIAS hvtrace_sdk_static)
