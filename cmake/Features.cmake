# What hvtrace can be built without. HVTRACE_WITH_<NAME> is the user's wish, and HVTRACE_HAS_<NAME> the outcome.

# hvtrace_feature(NAME "what it adds" "Debian's packages" variables that are true if those were found...)
function(hvtrace_feature name adds packages)
  set(HVTRACE_WITH_${name} AUTO CACHE STRING "${adds}: ON, OFF, or AUTO for wherever its libraries are found")
  set(has TRUE)
  foreach(found ${ARGN})
    if(NOT ${found})
      set(has FALSE)
    endif()
  endforeach()
  if(NOT HVTRACE_WITH_${name})
    set(has FALSE)
  elseif(NOT has AND NOT HVTRACE_WITH_${name} STREQUAL AUTO)
    message(FATAL_ERROR "Cannot build ${adds}; install ${packages}, or give -DHVTRACE_WITH_${name}=OFF")
  endif()
  if(NOT has)
    message(STATUS "Building without ${adds} (HVTRACE_WITH_${name}), which takes ${packages}")
    set(HVTRACE_MISSING_FEATURES ${HVTRACE_MISSING_FEATURES} ${name} PARENT_SCOPE)
  endif()
  set(HVTRACE_HAS_${name} ${has} PARENT_SCOPE)
endfunction()

pkg_check_modules(libvirt QUIET IMPORTED_TARGET libvirt libvirt-qemu)
find_package(pugixml QUIET)
find_library(HVTRACE_B64 b64)
hvtrace_feature(LIBVIRT "VMs by their libvirt names" "libvirt-dev libpugixml-dev libb64-dev"
  libvirt_FOUND pugixml_FOUND HVTRACE_B64)

find_package(OpenCL QUIET)
find_path(HVTRACE_OPENCL_HPP CL/opencl.hpp)
hvtrace_feature(OPENCL "the OpenCL layer and its demo" "ocl-icd-opencl-dev opencl-clhpp-headers"
  OpenCL_FOUND HVTRACE_OPENCL_HPP)

find_package(Vulkan 1.3 QUIET)
hvtrace_feature(VULKAN "the Vulkan layer" "libvulkan-dev" Vulkan_FOUND)

# Only headers are needed: CUPTI is loaded where the program runs. `./run setup` fetches them into build-cuda/.
find_path(HVTRACE_CUDA_HEADERS cuda.h PATH_SUFFIXES include
  HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda /opt/cuda ${PROJECT_SOURCE_DIR}/build-cuda/13.2)
find_path(HVTRACE_CUPTI_HEADERS cupti_activity.h
  HINTS ${HVTRACE_CUDA_HEADERS} ${HVTRACE_CUDA_HEADERS}/../extras/CUPTI/include)
find_path(HVTRACE_NVTX_HEADERS nvtx3/nvToolsExt.h HINTS ${HVTRACE_CUDA_HEADERS})
hvtrace_feature(CUDA "the CUDA layer" "the CUDA toolkit's headers, with CUPTI's and NVTX's"
  HVTRACE_CUDA_HEADERS HVTRACE_CUPTI_HEADERS HVTRACE_NVTX_HEADERS)
if(HVTRACE_HAS_CUDA)
  add_library(cuda_headers INTERFACE)
  target_include_directories(cuda_headers SYSTEM INTERFACE
    ${HVTRACE_CUDA_HEADERS} ${HVTRACE_CUPTI_HEADERS} ${HVTRACE_NVTX_HEADERS})
endif()

# Debian 12 and 13 have no Apache Arrow. `./run` fetches conda-forge's into build-tools/.
find_path(HVTRACE_PARQUET_HEADERS parquet/arrow/writer.h HINTS ${PROJECT_SOURCE_DIR}/build-tools/arrow/include)
find_library(HVTRACE_LIBPARQUET parquet HINTS ${HVTRACE_PARQUET_HEADERS}/../lib)
find_library(HVTRACE_LIBARROW arrow HINTS ${HVTRACE_PARQUET_HEADERS}/../lib)
if(CMAKE_CROSSCOMPILING OR HVTRACE_SANITIZED)
  set(HVTRACE_LIBPARQUET FALSE)
endif()
hvtrace_feature(PARQUET "the Parquet export" "libparquet-dev, or conda-forge's libparquet"
  HVTRACE_PARQUET_HEADERS HVTRACE_LIBPARQUET HVTRACE_LIBARROW)
if(HVTRACE_HAS_PARQUET)
  add_library(parquet INTERFACE)
  target_include_directories(parquet SYSTEM INTERFACE ${HVTRACE_PARQUET_HEADERS})
  # conda-forge's needs the newer C++ library that lies beside it, and the linker would look in the system's.
  target_link_libraries(parquet INTERFACE ${HVTRACE_LIBPARQUET} ${HVTRACE_LIBARROW})
  target_link_options(parquet INTERFACE LINKER:--allow-shlib-undefined)
endif()

pkg_check_modules(babeltrace2 QUIET IMPORTED_TARGET babeltrace2)
hvtrace_feature(BABELTRACE "the CTF importer" "libbabeltrace2-dev" babeltrace2_FOUND)

pkg_check_modules(libtracecmd QUIET IMPORTED_TARGET libtracecmd)
hvtrace_feature(TRACECMD "the trace.dat importer" "libtracecmd-dev libtracefs-dev" libtracecmd_FOUND)

find_path(HVTRACE_RAPIDJSON rapidjson/reader.h)
hvtrace_feature(RAPIDJSON "the JSON importers" "rapidjson-dev" HVTRACE_RAPIDJSON)

find_library(HVTRACE_LIBCSV csv)
hvtrace_feature(CSV "the CSV importer" "libcsv-dev rapidjson-dev" HVTRACE_LIBCSV HVTRACE_HAS_RAPIDJSON)

# The archive, because hvtrace-dsp is static. Since 2023 RE2 needs Abseil, whose many archives pkg-config lists.
find_library(HVTRACE_RE2_ARCHIVE libre2.a)
pkg_check_modules(re2 QUIET re2)
set(abseil ${re2_STATIC_LIBRARIES})
list(FILTER abseil INCLUDE REGEX "^absl_")
list(REMOVE_DUPLICATES abseil)
list(TRANSFORM abseil REPLACE "(.+)" "-l:lib\\1.a")
set(HVTRACE_RE2 ${HVTRACE_RE2_ARCHIVE})
if(abseil)
  list(APPEND HVTRACE_RE2 -Wl,--start-group ${abseil} -Wl,--end-group)
  set(HVTRACE_ABSEIL_PACKAGE libabsl-dev)
endif()
hvtrace_feature(RE2 "the reading of text logs" "libre2-dev" HVTRACE_RE2_ARCHIVE)
