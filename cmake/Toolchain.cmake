if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, RelWithDebInfo or Debug" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# Most of the compiler's time goes to the same templates in every source, so a target is compiled as one unit, in
# a third of the time. Private names must then differ among a target's sources.
option(CMAKE_UNITY_BUILD "Compile each target as one unit" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# The build folder is laid out like an installation, so that programs find their parts the same way in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(HVTRACE_PARTS_DIR ${PROJECT_BINARY_DIR}/lib/hvtrace)

add_compile_options(-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 raises these inside the standard library's string and variant.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)
else()
  # Clang's -Wconversion includes this in C++, and GCC's does not.
  add_compile_options(-Wno-sign-conversion)
endif()
if(HVTRACE_WERROR)
  add_compile_options(-Werror)
endif()

find_program(HVTRACE_CCACHE ccache)
if(HVTRACE_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${HVTRACE_CCACHE})
endif()

# hvtrace_library(NAME SOURCES... [APART sources...] [USES targets...] [PRIVATELY targets...]): a folder's static
# library. Its headers are included from HVTRACE_INCLUDE_ROOT. A source that is APART is an object of its own,
# so a program can link it without the rest.
function(hvtrace_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "APART;USES;PRIVATELY")
  add_library(${name} STATIC ${arg_UNPARSED_ARGUMENTS} ${arg_APART})
  set_property(SOURCE ${arg_APART} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
  target_include_directories(${name} PUBLIC ${HVTRACE_INCLUDE_ROOT})
  target_link_libraries(${name} PUBLIC ${arg_USES} PRIVATE ${arg_PRIVATELY})
endfunction()

# hvtrace_optional_sources(TARGET FEATURE SOURCES... OTHERWISE source USES targets...): the other source takes
# their place where the feature is missing, and is given HVTRACE_WITHOUT_<FEATURE>.
function(hvtrace_optional_sources target feature)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "OTHERWISE" "USES")
  if(HVTRACE_HAS_${feature})
    target_sources(${target} PRIVATE ${arg_UNPARSED_ARGUMENTS})
    target_link_libraries(${target} PRIVATE ${arg_USES})
  else()
    target_sources(${target} PRIVATE ${arg_OTHERWISE})
    set_property(SOURCE ${arg_OTHERWISE} APPEND PROPERTY COMPILE_DEFINITIONS HVTRACE_WITHOUT_${feature})
  endif()
endfunction()
