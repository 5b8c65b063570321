set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(kerf_rpc_timer rpc_timer.cc)
target_link_libraries(kerf_rpc_timer PRIVATE kerf_client OpenSSL::Crypto)

add_library(kerf_accepting_backend SHARED accepting_backend.c)
set_target_properties(kerf_accepting_backend PROPERTIES
  OUTPUT_NAME onnxifi LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/accepting)
