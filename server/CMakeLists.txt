# The cache, the store and the pools. Free of gRPC and of backends, so that ThreadSanitizer can test them.
file(GLOB store_sources CONFIGURE_DEPENDS store/*.cc)
set(state_sources gate.cc graph_cache.cc log.cc repeater.cc workers/pool.cc workers/process.cc)
add_library(kerf_state STATIC ${state_sources} ${store_sources})
target_link_libraries(kerf_state
  PUBLIC kerf_files kerf_private_proto
         absl::statusor absl::str_format absl::time Threads::Threads)

find_library(MICROHTTPD_LIBRARY microhttpd REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc rpc/*.cc workers/*.cc)
list(REMOVE_ITEM sources ${state_sources} main.cc workers/main.cc)
add_library(kerf_server STATIC ${sources})
target_link_libraries(kerf_server
  PUBLIC kerf_state kerf_backends kerf_service_proto nlohmann_json::nlohmann_json
  PRIVATE gRPC::grpc++_reflection prometheus-cpp::core ${MICROHTTPD_LIBRARY} ${CMAKE_DL_LIBS})
add_dependencies(kerf_server kerf_ort_backend)

add_executable(kerf_worker workers/main.cc)
target_link_libraries(kerf_worker PRIVATE kerf_server)
target_link_options(kerf_worker PRIVATE LINKER:--as-needed)
set_target_properties(kerf_worker PROPERTIES
  OUTPUT_NAME kerf-worker RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec)

# A module, so that only a kerfd with --remote-store loads the AWS SDK.
find_package(AWSSDK CONFIG REQUIRED COMPONENTS s3)
kerf_plugin(kerf_s3 ${CMAKE_CURRENT_SOURCE_DIR}/s3/exports.map s3/s3_bucket.cc)
target_link_libraries(kerf_s3 PRIVATE aws-cpp-sdk-s3 aws-cpp-sdk-core absl::statusor absl::str_format)

add_executable(kerfd main.cc)
target_link_libraries(kerfd PRIVATE kerf_server CLI11::CLI11 absl::log_globals absl::log_initialize)
add_dependencies(kerfd kerf_worker kerf_s3)
