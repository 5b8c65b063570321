# With none of the compiler or the server, so that it is cheap to build under sanitizers.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(kerf_client_tests ${sources})
target_link_libraries(kerf_client_tests PRIVATE kerf_transport ${NGHTTP2_LIBRARY} GTest::gtest_main)
gtest_discover_tests(kerf_client_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 120)
