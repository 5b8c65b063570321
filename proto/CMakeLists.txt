# Shared, since protobuf allows one copy of a file's descriptors in a process, and kerfd and its
# backend both read these.
kerf_generate(format_sources kerf/caffe2/netdef.proto cpp)
kerf_generate(format_sources kerf/payload/v1/batching.proto cpp)
kerf_generate(format_sources kerf/payload/v1/payload.proto cpp)
add_library(kerf_format_proto SHARED ${format_sources})
target_link_libraries(kerf_format_proto PUBLIC protobuf::libprotobuf)

kerf_generate(service_sources kerf/v1/compiler.proto cpp grpc)
kerf_generate(service_sources inference/inference.proto cpp grpc)
kerf_generate(service_sources grpc/health/v1/health.proto cpp)
add_library(kerf_service_proto STATIC ${service_sources})
target_link_libraries(kerf_service_proto PUBLIC gRPC::grpc++ protobuf::libprotobuf)

kerf_generate(private_sources kerf/config/v1/config.proto cpp)
kerf_generate(private_sources kerf/store/v1/record.proto cpp)
kerf_generate(private_sources kerf/takeover/v1/takeover.proto cpp)
kerf_generate(private_sources kerf/worker/v1/worker.proto cpp)
add_library(kerf_private_proto STATIC ${private_sources})
target_link_libraries(kerf_private_proto PUBLIC protobuf::libprotobuf)

kerf_generate(upb_sources kerf/v1/compiler.proto upb)
kerf_generate(upb_sources kerf/payload/v1/payload.proto upb)
kerf_generate(upb_sources inference/inference.proto upb)
add_library(kerf_upb_proto STATIC ${upb_sources})
target_link_libraries(kerf_upb_proto PUBLIC protobuf::libupb)

foreach(target kerf_format_proto kerf_service_proto kerf_private_proto kerf_upb_proto)
  target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
endforeach()

# All that clang-tidy needs built.
add_custom_target(kerf_generated
  DEPENDS ${format_sources} ${service_sources} ${private_sources} ${upb_sources})
