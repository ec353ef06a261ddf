hvtrace_test(kernels-tests gpu_test.cpp kernels_test.cpp USES test_guests GTest::gmock SLOW kernels)
add_dependencies(kernels-tests hot-app probed-app vgem-app)
