set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
kerf_onnxifi_library(kerf_toy_backend backend/toy_backend.cc)
target_link_libraries(kerf_toy_backend PRIVATE kerf_core kerf_provider)

# Only for lint. A test builds cpp/ as a project of its own.
add_library(kerf_example OBJECT EXCLUDE_FROM_ALL cpp/plan_and_ask.cc)
target_link_libraries(kerf_example PRIVATE kerf_client kerf_core)
