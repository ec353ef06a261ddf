# Our licence, those of the libraries that are linked statically, and the means to relink the agent.

function(install_notice package library)
  # Other distributions, and slim images of Debian, do not have it.
  if(NOT EXISTS /usr/share/doc/${library}/copyright)
    return()
  endif()
  file(REAL_PATH /usr/share/doc/${library}/copyright notice)
  install(FILES ${notice} DESTINATION share/doc/${package}/notices RENAME ${library} COMPONENT ${package} OPTIONAL)
endfunction()

# install_notices(PACKAGE "how to relink" Debian's packages of the libraries...)
function(install_notices package relinking)
  set(folder share/doc/${package})
  set(libraries "")
  foreach(library libc6-dev ${ARGN})
    execute_process(COMMAND dpkg-query -W -f [[${Version}\n]] ${library} OUTPUT_VARIABLE versions ERROR_QUIET)
    string(REGEX MATCH "^[^\n]+" version "${versions}")
    string(APPEND libraries "  ${library} ${version}\n")
    install_notice(${package} ${library})
  endforeach()
  install(FILES /usr/share/common-licenses/LGPL-2.1 /usr/share/common-licenses/LGPL-3 /usr/share/common-licenses/GPL-3
    DESTINATION ${folder}/notices COMPONENT ${package} OPTIONAL)
  configure_file(NOTICE.in ${package}/copyright @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${package}/copyright ${PROJECT_SOURCE_DIR}/LICENSE
    DESTINATION ${folder} COMPONENT ${package})
endfunction()

# Appends to `archives` the static libraries of this project that a target links, however indirectly.
function(list_own_archives target)
  get_target_property(libraries ${target} LINK_LIBRARIES)
  foreach(library ${libraries})
    if(library MATCHES "^hvtrace_" AND NOT library IN_LIST archives)
      get_target_property(type ${library} TYPE)
      if(type STREQUAL STATIC_LIBRARY)
        list(APPEND archives ${library})
        list_own_archives(${library})
      endif()
    endif()
  endforeach()
  set(archives ${archives} PARENT_SCOPE)
endfunction()

list_own_archives(hvtrace-agent)
list(TRANSFORM archives REPLACE "(.+)" "$<TARGET_FILE:\\1>")
add_custom_command(OUTPUT hvtrace-agent.o DEPENDS hvtrace-agent COMMAND_EXPAND_LISTS VERBATIM
  COMMAND ${CMAKE_LINKER} -r $<TARGET_OBJECTS:hvtrace-agent>
    --start-group ${archives} --end-group -o hvtrace-agent.o)
add_custom_target(hvtrace-agent-object ALL DEPENDS hvtrace-agent.o)
add_dependencies(product hvtrace-agent-object)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/hvtrace-agent.o DESTINATION lib/hvtrace COMPONENT hvtrace-agent)

set(in_every_program libstdc++6 libasio-dev libcli11-dev libfmt-dev libtraceevent-dev libutfcpp-dev libxxhash-dev
  libdw-dev libelf-dev zlib1g-dev liblzma-dev libbz2-dev libzstd-dev)
install_notices(hvtrace-agent [[
lib/hvtrace/hvtrace-agent.o, under the prefix that has bin/hvtrace-agent, is all of the agent's own code. To
relink it, add -L for the folder of your libtraceevent.a, libdw.a, libelf.a or libc.a to this command:

  g++ -static /usr/lib/hvtrace/hvtrace-agent.o -Wl,--wrap=dlopen -ltraceevent -lxxhash -ldw -lelf -lz -llzma -lbz2 -lzstd -o hvtrace-agent]]
  ${in_every_program})
install_notices(hvtrace [[
To relink, build hvtrace's source with -DHVTRACE_TRACEEVENT=/your/libtraceevent.a,
-DHVTRACE_ARCHIVE_dw=/your/libdw.a, -DHVTRACE_ARCHIVE_elf=/your/libelf.a or
-DCMAKE_EXE_LINKER_FLAGS=-L/the/folder/of/your/libc.]]
  ${in_every_program} libprotozero-dev libre2-dev ${HVTRACE_ABSEIL_PACKAGE} nlohmann-json3-dev
  opencl-clhpp-headers rapidjson-dev)

foreach(package libhvtrace1 libhvtrace-dev)
  install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION share/doc/${package} RENAME copyright COMPONENT ${package})
endforeach()
# Those that the reader holds.
foreach(library libfmt-dev libutfcpp-dev libxxhash-dev)
  install_notice(libhvtrace1 ${library})
endforeach()
