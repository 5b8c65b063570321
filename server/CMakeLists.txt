find_library(MICROHTTPD_LIBRARY microhttpd REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc rpc/*.cc)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
add_library(kerf_server STATIC ${sources})
target_link_libraries(kerf_server
  PUBLIC kerf_backends kerf_service_proto nlohmann_json::nlohmann_json
  PRIVATE gRPC::grpc++_reflection prometheus-cpp::core ${MICROHTTPD_LIBRARY})
add_dependencies(kerf_server kerf_ort_backend)

add_executable(kerfd main.cc)
target_link_libraries(kerfd PRIVATE kerf_server CLI11::CLI11 absl::log_globals absl::log_initialize)
