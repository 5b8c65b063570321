add_library(kerf_credentials STATIC api/credentials.cc)
target_link_libraries(kerf_credentials PRIVATE kerf_base)

add_library(kerf_client STATIC api/client.cc)
target_link_libraries(kerf_client PUBLIC kerf_base kerf_credentials kerf_service_proto absl::cord absl::statusor
  PRIVATE OpenSSL::Crypto)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS cli/*.cc)
list(FILTER cli_sources EXCLUDE REGEX "/main\\.cc$")
add_library(kerf_cli STATIC ${cli_sources})
find_library(ZIP_LIBRARY zip REQUIRED)
target_link_libraries(kerf_cli PUBLIC kerf_client kerf_server PRIVATE ONNX::onnx_proto ${ZIP_LIBRARY})

add_executable(kerf cli/main.cc)
target_link_options(kerf PRIVATE LINKER:--as-needed)  # Each library adds to every command's time.
target_link_libraries(kerf PRIVATE kerf_cli CLI11::CLI11 absl::log_globals absl::log_initialize)

# What `kerf verify` and `kerf tune` run nets with.
add_executable(kerf_ort_host hosts/ort_host.cc)
target_include_directories(kerf_ort_host SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
target_link_libraries(kerf_ort_host PRIVATE kerf_base nlohmann_json::nlohmann_json ${ONNXRUNTIME_LIBRARY})
set_target_properties(kerf_ort_host PROPERTIES
  OUTPUT_NAME kerf-ort-host RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec)
foreach(runtime caffe2 ort)
  set(script ${PROJECT_BINARY_DIR}/libexec/kerf-${runtime}-host.py)
  configure_file(hosts/${runtime}_host.py ${script} COPYONLY)
  install(FILES ${script} DESTINATION libexec COMPONENT runtime)
endforeach()

find_library(NGHTTP2_LIBRARY libnghttp2.a REQUIRED)
# A shared OpenSSL would be the host's, or would become the host's.
find_library(STATIC_SSL_LIBRARY libssl.a REQUIRED)
find_library(STATIC_CRYPTO_LIBRARY libcrypto.a REQUIRED)
file(GLOB transport_sources CONFIGURE_DEPENDS transport/*.cc)
add_library(kerf_transport STATIC ${transport_sources})
target_link_libraries(kerf_transport
  PUBLIC kerf_base kerf_credentials
  PRIVATE kerf_upb_proto ${NGHTTP2_LIBRARY} ${STATIC_SSL_LIBRARY} ${STATIC_CRYPTO_LIBRARY} ${CMAKE_DL_LIBS}
          Threads::Threads)

# The host's C++ library may be older than ours, so this brings its own, hidden.
kerf_onnxifi_library(kerf_remote_onnxifi onnxifi/provider.cc)
target_link_libraries(kerf_remote_onnxifi PRIVATE kerf_transport kerf_provider)
target_link_options(kerf_remote_onnxifi PRIVATE -static-libstdc++)
set_target_properties(kerf_remote_onnxifi PROPERTIES
  OUTPUT_NAME onnxifi LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/remote)

# It reaches ONNX Runtime through the table of functions that the host passes, and links none of it.
kerf_plugin(kerf_ort_ops ${CMAKE_CURRENT_SOURCE_DIR}/ort/exports.map ort/onnxifi_op.cc)
target_include_directories(kerf_ort_ops SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
target_link_libraries(kerf_ort_ops PRIVATE kerf_lookup_op kerf_transport)
target_link_options(kerf_ort_ops PRIVATE -static-libstdc++)

kerf_plugin(kerf_python ${CMAKE_CURRENT_SOURCE_DIR}/python/exports.map python/native.cc)
target_link_libraries(kerf_python PRIVATE kerf_transport)
target_link_options(kerf_python PRIVATE -static-libstdc++)
