file(GLOB sources CONFIGURE_DEPENDS *.cc batch/*.cc caffe2/*.cc caffe2/ops/*.cc ir/*.cc onnx/*.cc
  onnx/fuse/*.cc onnx/ops/*.cc passes/*.cc precision/*.cc whole/*.cc)
add_library(kerf_core STATIC ${sources})
target_link_libraries(kerf_core
  PUBLIC kerf_base OpenSSL::Crypto kerf_format_proto absl::flat_hash_map absl::statusor absl::str_format
  PRIVATE ONNX::onnx ONNX::onnx_proto)
