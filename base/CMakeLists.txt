# What the libraries in other people's processes may use too: no Abseil and no protobuf.
add_library(kerf_base STATIC address.cc digest.cc dtype.cc suggest.cc text.cc)
# Its users link the libcrypto that suits them.
target_include_directories(kerf_base SYSTEM PUBLIC $<BUILD_INTERFACE:${OPENSSL_INCLUDE_DIR}>)
target_link_libraries(kerf_base PRIVATE utf8_range::utf8_range)

# The rest, for kerf's own programs.
add_library(kerf_files STATIC files.cc json.cc openssl.cc)
target_link_libraries(kerf_files
  PUBLIC kerf_base OpenSSL::Crypto nlohmann_json::nlohmann_json absl::statusor absl::str_format
  PRIVATE absl::crc32c)
