# The store, the scheduler, the runtime and the children's plumbing. Free of gRPC and of the compiler,
# so that ThreadSanitizer can test them.
file(GLOB state_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  batching/*.cc runtime/*.cc scheduling/*.cc store/*.cc)
list(APPEND state_sources
  common/log.cc common/metrics.cc common/module.cc common/periodic_task.cc common/process_usage.cc
  worker/channel.cc worker/child_process.cc worker/lane.cc worker/pool.cc worker/serve_parent.cc)
add_library(kerf_state STATIC ${state_sources})
target_link_libraries(kerf_state
  PUBLIC kerf_artifact kerf_files kerf_private_proto
         absl::cord absl::statusor absl::str_format absl::time Threads::Threads
  PRIVATE kerf_format_proto prometheus-cpp::core ${CMAKE_DL_LIBS})

# What kerfd and its workers both need.
add_library(kerf_server_shared STATIC
  common/config.cc common/json_schema.cc
  planning/bounds.cc planning/decode.cc planning/op_counts.cc planning/source.cc)
target_link_libraries(kerf_server_shared
  PUBLIC kerf_state kerf_backends kerf_service_proto PRIVATE ONNX::onnx_proto)
set_source_files_properties(common/config.cc PROPERTIES COMPILE_DEFINITIONS
  "KERF_OPENVINO_LIBRARY=\"${OPENVINO_LIBRARY_NAME}\";KERF_OPENVINO_VERSION=\"${OpenVINO_VERSION}\"")

set(worker_sources planning/explain.cc planning/hand_over.cc planning/plan.cc planning/report.cc planning/ways.cc
  worker/backend_set.cc worker/dry_run.cc worker/executables.cc worker/main.cc)
add_executable(kerf_worker ${worker_sources})
target_link_libraries(kerf_worker PRIVATE kerf_server_shared)
target_link_options(kerf_worker PRIVATE LINKER:--as-needed)
set_target_properties(kerf_worker PROPERTIES
  OUTPUT_NAME kerf-worker RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec)

add_executable(kerf_linker worker/linker_main.cc)
target_link_libraries(kerf_linker PRIVATE kerf_state kerf_ort)
target_link_options(kerf_linker PRIVATE LINKER:--as-needed)
set_target_properties(kerf_linker PROPERTIES
  OUTPUT_NAME kerf-linker RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec)

find_library(MICROHTTPD_LIBRARY microhttpd REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  compile/*.cc link/*.cc names/*.cc rpc/*.cc tenant/*.cc tracing/*.cc)
add_library(kerf_server STATIC ${sources} embedded.cc planning/planner.cc service.cc worker/programs.cc)
target_link_libraries(kerf_server
  PUBLIC kerf_server_shared PRIVATE gRPC::grpc++_reflection ${MICROHTTPD_LIBRARY})
add_dependencies(kerf_server kerf_linker kerf_openvino_backend kerf_ort_backend kerf_worker)

# A module, so that only a kerfd with --remote-store loads the AWS SDK.
find_package(AWSSDK CONFIG REQUIRED COMPONENTS s3 transfer)
kerf_plugin(kerf_s3 ${CMAKE_CURRENT_SOURCE_DIR}/store/s3/exports.map store/s3/s3_bucket.cc)
target_link_libraries(kerf_s3
  PRIVATE aws-cpp-sdk-transfer aws-cpp-sdk-s3 aws-cpp-sdk-core absl::statusor absl::str_format)

# Likewise, only a kerfd that sends traces loads OpenTelemetry's.
find_package(opentelemetry-cpp CONFIG REQUIRED COMPONENTS sdk exporters_otlp_grpc exporters_otlp_http)
kerf_plugin(kerf_otel ${CMAKE_CURRENT_SOURCE_DIR}/tracing/otel/exports.map tracing/otel/otel_tracer.cc)
target_link_libraries(kerf_otel PRIVATE opentelemetry-cpp::trace opentelemetry-cpp::otlp_grpc_exporter
  opentelemetry-cpp::otlp_http_exporter absl::strings)

find_package(simdjson CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_library(GNUTLS_LIBRARY gnutls REQUIRED)
file(GLOB rest_sources CONFIGURE_DEPENDS rest/*.cc)
add_library(kerf_rest STATIC ${rest_sources})
target_link_libraries(kerf_rest
  PUBLIC kerf_server PRIVATE simdjson::simdjson ZLIB::ZLIB ${GNUTLS_LIBRARY} ${MICROHTTPD_LIBRARY})

add_executable(kerfd daemon/daemon.cc daemon/systemd.cc daemon/takeover.cc main.cc)
target_link_libraries(kerfd PRIVATE kerf_rest CLI11::CLI11 absl::log_globals absl::log_initialize)
add_dependencies(kerfd kerf_otel kerf_s3)
