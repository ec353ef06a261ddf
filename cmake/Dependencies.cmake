# What is optional and was missing is looked for again once a package or a library has been installed.
foreach(record /var/lib/dpkg/status /etc/ld.so.cache)
  if(EXISTS ${record})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${record})
  endif()
endforeach()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
find_library(HVTRACE_LIBDEFLATE deflate REQUIRED)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)

# Header-only, and on the compiler's own path.
find_path(HVTRACE_ASIO asio/io_context.hpp REQUIRED)
find_path(HVTRACE_PROTOZERO protozero/pbf_writer.hpp REQUIRED)
find_path(HVTRACE_UTFCPP utf8/checked.h REQUIRED)

# The agent is static, so all that it links must be.
find_library(HVTRACE_XXHASH libxxhash.a REQUIRED)
find_library(HVTRACE_TRACEEVENT libtraceevent.a REQUIRED)
find_path(HVTRACE_TRACEEVENT_HEADERS event-parse.h PATH_SUFFIXES traceevent REQUIRED)
add_library(elfutils INTERFACE)
foreach(part dw elf z lzma bz2 zstd)
  find_library(HVTRACE_ARCHIVE_${part} lib${part}.a REQUIRED)
  target_link_libraries(elfutils INTERFACE ${HVTRACE_ARCHIVE_${part}})
endforeach()
add_library(traceevent INTERFACE)
target_include_directories(traceevent SYSTEM INTERFACE ${HVTRACE_TRACEEVENT_HEADERS})
target_link_libraries(traceevent INTERFACE ${HVTRACE_TRACEEVENT} ${CMAKE_DL_LIBS})
