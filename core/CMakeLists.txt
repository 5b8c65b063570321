# What the runtime client may use too: no Abseil and no protobuf.
file(GLOB sources CONFIGURE_DEPENDS base/*.cc)
add_library(kerf_base STATIC ${sources})
# Its users link the libcrypto that suits them.
target_include_directories(kerf_base SYSTEM PUBLIC $<BUILD_INTERFACE:${OPENSSL_INCLUDE_DIR}>)
target_link_libraries(kerf_base PRIVATE utf8_range::utf8_range)

file(GLOB sources CONFIGURE_DEPENDS *.cc caffe2/*.cc ir/*.cc onnx/*.cc onnx/ops/*.cc ops/*.cc passes/*.cc)
add_library(kerf_core STATIC ${sources})
target_link_libraries(kerf_core
  PUBLIC kerf_base OpenSSL::Crypto kerf_format_proto absl::flat_hash_map absl::statusor absl::str_format
  PRIVATE ONNX::onnx ONNX::onnx_proto)
