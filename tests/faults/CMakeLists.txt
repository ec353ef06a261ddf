add_executable(counting-writer counting_writer.cpp)
target_include_directories(counting-writer PRIVATE ${HVTRACE_INCLUDE_ROOT})
target_link_libraries(counting-writer PRIVATE hvtrace::sdk)

hvtrace_test(fault-tests faults_test.cpp judge.cpp plan.cpp trial.cpp victim.cpp
  USES test_service GTest::gmock nlohmann_json::nlohmann_json
  SLOW faults)
add_dependencies(fault-tests counting-writer)
