hvtrace_test(kernels-tests gpu_test.cpp kernels_test.cpp USES test_guests GTest::gmock SLOW kernels)
target_compile_definitions(kernels-tests PRIVATE HVTRACE_CHECKOUT="${PROJECT_SOURCE_DIR}")
add_dependencies(kernels-tests hot-app probed-app vgem-app)
