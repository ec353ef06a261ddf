# The four packages that `cpack` makes.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_CONTACT "The hvtrace maintainers")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
set(CPACK_COMPONENTS_ALL hvtrace settings hvtrace-agent libhvtrace1 libhvtrace-dev)
set(CPACK_COMPONENT_SETTINGS_GROUP hvtrace)
set(CPACK_COMPONENT_HVTRACE_GROUP hvtrace)

# debian_package(NAME SECTION "description" [DEPENDS "..."] [RECOMMENDS "..."] [SUGGESTS "..."]
#                [CONTROL_EXTRA files...] [SERVICE "what to run on installation"])
function(debian_package package section description)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" "DEPENDS;RECOMMENDS;SUGGESTS;SERVICE" "CONTROL_EXTRA")
  if(DEFINED arg_SERVICE)
    set(configure "${arg_SERVICE}")
    foreach(script postinst prerm)
      configure_file(debian/${script}.in ${package}/${script} @ONLY)
      list(APPEND arg_CONTROL_EXTRA ${CMAKE_CURRENT_BINARY_DIR}/${package}/${script})
    endforeach()
  endif()
  string(TOUPPER CPACK_DEBIAN_${package} prefix)
  set(${prefix}_DESCRIPTION "${description}" PARENT_SCOPE)
  set(arg_NAME ${package})
  set(arg_SECTION ${section})
  foreach(field NAME SECTION DEPENDS RECOMMENDS SUGGESTS CONTROL_EXTRA)
    set(${prefix}_PACKAGE_${field} "${arg_${field}}" PARENT_SCOPE)
  endforeach()
endfunction()

file(CONFIGURE OUTPUT conffiles CONTENT "/etc/default/hvtrace\n")
file(CONFIGURE OUTPUT shlibs CONTENT [[
libhvtrace 1 libhvtrace1 (>= @PROJECT_VERSION@)
libhvtrace-reader 1 libhvtrace1 (>= @PROJECT_VERSION@)
]])
set(same "(= ${PROJECT_VERSION})")

debian_package(hvtrace admin "The hvtrace command, its service, the DSP reader and the demo."
  DEPENDS "hvtrace-agent ${same}, libhvtrace1 ${same}, libvirt0, passwd"
  RECOMMENDS "qemu-system-x86, busybox-static | busybox, kmod, pocl-opencl-icd | opencl-icd"
  SUGGESTS "libvirt-daemon-system, qemu-system-misc"
  CONTROL_EXTRA ${CMAKE_CURRENT_BINARY_DIR}/conffiles
  SERVICE "groupadd --force --system hvtrace")
debian_package(hvtrace-agent admin "The static agent, which lets hvtrace on the host record this guest."
  SUGGESTS libhvtrace1
  SERVICE "[ ! -d /run/udev ] || { udevadm control --reload && udevadm trigger -c add -s virtio-ports; } || true")
debian_package(libhvtrace1 libs "The SDK that traced programs load, the trace reader and the GPU layers."
  CONTROL_EXTRA ${CMAKE_CURRENT_BINARY_DIR}/shlibs)
debian_package(libhvtrace-dev libdevel "Headers, CMake and pkg-config files for the SDK and the trace reader."
  DEPENDS "libhvtrace1 ${same}")

include(CPack)
