# Only `hvtrace demo --dsp` needs this, and it says so if the cross compiler was missing.
find_program(HVTRACE_CLANG clang)
find_program(HVTRACE_LLD ld.lld)
if(NOT HVTRACE_CLANG OR NOT HVTRACE_LLD)
  message(STATUS "No clang and lld: the demo's DSP firmware is left out")
  return()
endif()

set(firmware ${HVTRACE_PARTS_DIR}/demo-firmware.elf)
add_custom_command(OUTPUT ${firmware}
  COMMAND ${CMAKE_COMMAND} -E make_directory ${HVTRACE_PARTS_DIR}
  COMMAND ${HVTRACE_CLANG} --target=riscv32 -march=rv32im -mno-relax -std=c99 -O2 -ffreestanding -nostdlib
    -Wall -Wextra -Wpedantic -Wconversion $<$<BOOL:${HVTRACE_WERROR}>:-Werror> -I${PROJECT_SOURCE_DIR}/include
    -fuse-ld=lld -Wl,-T,firmware.ld start.S firmware.c -o ${firmware}
  DEPENDS audio.h firmware.c firmware.ld start.S ${PROJECT_SOURCE_DIR}/include/hvtrace/dsp.h
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMAND_EXPAND_LISTS VERBATIM)
add_custom_target(demo-firmware ALL DEPENDS ${firmware})
add_dependencies(product demo-firmware)

# Never built: it puts the source into compile_commands.json, for clang-tidy and editors.
add_library(demo-firmware-flags OBJECT EXCLUDE_FROM_ALL firmware.c)
target_link_libraries(demo-firmware-flags PRIVATE hvtrace_headers)
target_compile_options(demo-firmware-flags PRIVATE --target=riscv32 -ffreestanding)
