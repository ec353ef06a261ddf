add_executable(starving-app ../programs/starving_app.cpp)
target_link_libraries(starving-app PRIVATE opencl_cpp)
target_compile_options(starving-app PRIVATE -fno-omit-frame-pointer)

hvtrace_test(manual-tests links_test.cpp page.cpp tasks_test.cpp
  USES test_guests GTest::gmock nlohmann_json::nlohmann_json
  SLOW_GUESTS manual Manual.*)
add_dependencies(manual-tests starving-app)
