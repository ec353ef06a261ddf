# Shared, so that a program needs none of the libraries behind it.
add_library(hvtrace_reader SHARED reader.cpp)
target_link_libraries(hvtrace_reader PUBLIC hvtrace_headers PRIVATE hvtrace_file)
target_link_options(hvtrace_reader PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(hvtrace_reader PROPERTIES OUTPUT_NAME hvtrace-reader VERSION ${PROJECT_VERSION} SOVERSION 1)
add_library(hvtrace::reader ALIAS hvtrace_reader)
add_dependencies(product hvtrace_reader)
