# How tests are declared. Each has one label, and CONTRIBUTING.md lists the labels.

# hvtrace_test(NAME SOURCES... [USES targets...] [GUESTS filter] [SLOW_GUESTS label filter...] [ALONE filter]
#              [SLOW label])
# A GoogleTest program. Its own code is not optimized, which halves the time to build it. The filters are
# GoogleTest's, with no minus.
#   GUESTS       These boot a guest. They have the label `guests`, and run one at a time, beside the other tests.
#   SLOW_GUESTS  Likewise, but each filter's tests go to a label of the full tests, even if GUESTS has them too.
#   ALONE        These depend on the state of the whole machine, so no other test runs meanwhile.
#   SLOW         The whole program belongs to this label of the full tests, and each of its tests runs alone.
# All others have the label `quick`, and run in parallel. Any program that a test starts must be its dependency.
function(hvtrace_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "GUESTS;ALONE;SLOW" "USES;SLOW_GUESTS")
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE test_support GTest::gtest_main ${arg_USES})
  if(HVTRACE_SANITIZED)
    # .ci/sanitize starts these programs itself, and builds no more than it runs.
    target_compile_options(${name} PRIVATE -fno-sanitize=fuzzer-no-link)
    return()
  endif()
  add_dependencies(${name} product)
  set(discover ${name} DISCOVERY_TIMEOUT 60)
  if(arg_SLOW)
    add_dependencies(full-tests ${name})
    gtest_discover_tests(${discover}
      PROPERTIES LABELS ${arg_SLOW} RUN_SERIAL ON TIMEOUT 1800 FIXTURES_REQUIRED ${arg_SLOW})
    return()
  endif()
  add_dependencies(quick-tests ${name})
  # Guests take longest, and the high cost makes them start first.
  set(with_guest RESOURCE_LOCK guest COST 100)
  set(taken "${arg_ALONE}")
  while(arg_SLOW_GUESTS)
    list(POP_FRONT arg_SLOW_GUESTS label filter)
    gtest_discover_tests(${discover} TEST_FILTER "${filter}-${taken}" PROPERTIES LABELS ${label} ${with_guest})
    string(APPEND taken ":${filter}")
  endwhile()
  if(arg_GUESTS)
    gtest_discover_tests(${discover} TEST_FILTER "${arg_GUESTS}-${taken}" PROPERTIES LABELS guests ${with_guest})
  endif()
  gtest_discover_tests(${discover} TEST_FILTER "-${taken}:${arg_GUESTS}" PROPERTIES LABELS quick)
  if(arg_ALONE)
    gtest_discover_tests(${discover} TEST_FILTER "${arg_ALONE}" PROPERTIES LABELS quick RUN_SERIAL ON)
  endif()
endfunction()

# hvtrace_slow_check(NAME LABEL COMMAND...): a script of the full tests. It has all processors to itself.
function(hvtrace_slow_check name label)
  add_test(NAME ${name} COMMAND ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS ${label} RUN_SERIAL ON TIMEOUT 1800)
endfunction()
