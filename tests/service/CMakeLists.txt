hvtrace_test(service-tests passing.cpp peer_socket_test.cpp USES hvtrace_wire GTest::gmock)
