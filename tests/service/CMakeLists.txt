# The fuzz targets use it too.
hvtrace_library(test_mock_service mock_service.cpp passing.cpp USES hvtrace_service)
target_compile_options(test_mock_service PRIVATE -O0 $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
hvtrace_test(service-tests client_test.cpp dispatcher_test.cpp peer_socket_test.cpp
  USES test_mock_service GTest::gmock)

# These run the built programs.
target_sources(integration-tests PRIVATE ../integration/service_trouble_test.cpp)
target_link_libraries(integration-tests PRIVATE test_mock_service)
