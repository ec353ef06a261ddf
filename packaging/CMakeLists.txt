# What `cmake --install` puts where. Each component is one Debian package. The folders are fixed, because
# programs find their parts by them.
include(CMakePackageConfigHelpers)

function(install_program program component)
  install(TARGETS ${program} DESTINATION bin COMPONENT ${component})
  # A program describes itself, which takes an emulator if it is for another processor.
  if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
    return()
  endif()
  set(manual ${PROJECT_BINARY_DIR}/share/man/man1/${program}.1)
  set(completion ${PROJECT_BINARY_DIR}/share/bash-completion/completions/${program})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/man/man1 ${PROJECT_BINARY_DIR}/share/bash-completion/completions)
  add_custom_command(OUTPUT ${manual} ${completion} DEPENDS ${program} VERBATIM
    COMMAND ${program} --print-manual > ${manual}
    COMMAND ${program} --print-completion > ${completion})
  add_custom_target(${program}-reference ALL DEPENDS ${manual} ${completion})
  add_dependencies(product ${program}-reference)
  install(FILES ${manual} DESTINATION share/man/man1 COMPONENT ${component})
  install(FILES ${completion} DESTINATION share/bash-completion/completions COMPONENT ${component})
endfunction()

function(install_parts component)
  foreach(part ${ARGN})
    if(TARGET ${part})
      set_target_properties(${part} PROPERTIES INSTALL_RPATH $ORIGIN/..)
      install(TARGETS ${part} DESTINATION lib/hvtrace COMPONENT ${component})
    endif()
  endforeach()
endfunction()

function(install_pkg_config library description)
  configure_file(sdk/library.pc.in ${library}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${library}.pc DESTINATION lib/pkgconfig COMPONENT libhvtrace-dev)
endfunction()

install_program(hvtrace hvtrace)
install_program(hvtrace-dsp hvtrace)
install_parts(hvtrace demo-audio demo-server device-probe)
# As a file, it is not stripped: `demo --incident slow-function` needs its symbols.
install(PROGRAMS $<TARGET_FILE:demo-client> DESTINATION lib/hvtrace COMPONENT hvtrace)
install(FILES ${HVTRACE_PARTS_DIR}/demo-firmware.elf DESTINATION lib/hvtrace COMPONENT hvtrace OPTIONAL)
install(DIRECTORY ${HVTRACE_PARTS_DIR}/vm-images DESTINATION lib/hvtrace COMPONENT hvtrace
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
install(FILES systemd/hvtrace.service DESTINATION lib/systemd/system COMPONENT hvtrace)
install(FILES ${PROJECT_SOURCE_DIR}/README.md DESTINATION share/doc/hvtrace COMPONENT hvtrace)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION share/doc/hvtrace COMPONENT hvtrace)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/fleet DESTINATION share/hvtrace COMPONENT hvtrace)
# It loads Apache Arrow from where it was built, so it is in no package.
if(HVTRACE_HAS_PARQUET)
  install(TARGETS hvtrace-parquet DESTINATION lib/hvtrace COMPONENT parquet)
endif()
# Outside the prefix, so only the package has it.
install(FILES debian/default DESTINATION /etc/default RENAME hvtrace COMPONENT settings EXCLUDE_FROM_ALL)

install_program(hvtrace-agent hvtrace-agent)
install(FILES systemd/hvtrace-agent.service DESTINATION lib/systemd/system COMPONENT hvtrace-agent)
install(FILES systemd/99-hvtrace-agent.rules DESTINATION lib/udev/rules.d COMPONENT hvtrace-agent)

install_parts(libhvtrace1 hvtrace-cuda hvtrace-opencl hvtrace-vulkan)
if(HVTRACE_HAS_VULKAN)
  install(DIRECTORY ${HVTRACE_PARTS_DIR}/vulkan DESTINATION lib/hvtrace COMPONENT libhvtrace1)
endif()
foreach(name headers sdk reader)
  set_target_properties(hvtrace_${name} PROPERTIES EXPORT_NAME ${name})
endforeach()
target_compile_features(hvtrace_headers INTERFACE $<INSTALL_INTERFACE:cxx_std_17>)
install(TARGETS hvtrace_headers hvtrace_sdk hvtrace_reader EXPORT hvtrace
  LIBRARY DESTINATION lib COMPONENT libhvtrace1 NAMELINK_COMPONENT libhvtrace-dev
  INCLUDES DESTINATION include)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/hvtrace DESTINATION include COMPONENT libhvtrace-dev)
install(EXPORT hvtrace NAMESPACE hvtrace:: FILE hvtraceConfig.cmake DESTINATION lib/cmake/hvtrace
  COMPONENT libhvtrace-dev)
write_basic_package_version_file(hvtraceConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/hvtraceConfigVersion.cmake DESTINATION lib/cmake/hvtrace
  COMPONENT libhvtrace-dev)
install_pkg_config(hvtrace "Write events for hvtrace to record")
install_pkg_config(hvtrace-reader "Read hvtrace's trace files")

include(Notices.cmake)
include(Debian.cmake)
