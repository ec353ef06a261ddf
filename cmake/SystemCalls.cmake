# Writes `{__NR_name, "name"},` for each system call in the target's kernel headers.
function(hvtrace_write_system_calls path)
  execute_process(COMMAND ${CMAKE_C_COMPILER} -dM -E -include asm/unistd.h -x c /dev/null
    OUTPUT_VARIABLE macros COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "#define __NR_[a-z0-9_]+" calls "${macros}")
  list(FILTER calls EXCLUDE REGEX "_(syscalls|arch_specific_syscall)$")
  list(TRANSFORM calls REPLACE "#define __NR_(.*)" "{__NR_\\1, \"\\1\"},")
  list(SORT calls)
  list(JOIN calls "\n" table)
  file(CONFIGURE OUTPUT ${path} CONTENT "${table}\n")
endfunction()
