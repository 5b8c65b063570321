add_library(kerf_artifact STATIC id.cc manifest.cc)
target_link_libraries(kerf_artifact PUBLIC kerf_base OpenSSL::Crypto PRIVATE kerf_private_proto)
