find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# The ORT backend as a plain library: ONNX's layout, and no extensions.
add_library(kerf_plain_backend MODULE)
target_link_libraries(kerf_plain_backend PRIVATE kerf_ort kerf_provider_onnx_layout)
target_link_options(kerf_plain_backend PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/plain_exports.map)
set_target_properties(kerf_plain_backend PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

file(GLOB sources CONFIGURE_DEPENDS unit/*.cc)
add_executable(kerf_tests ${sources})
target_link_libraries(kerf_tests PRIVATE kerf_server ONNX::onnx_proto GTest::gmock GTest::gtest_main)
# Optimizing the tests would only make them slower to build.
target_compile_options(kerf_tests PRIVATE -O0)
target_compile_definitions(kerf_tests PRIVATE
  KERF_OPS_DOC="${PROJECT_SOURCE_DIR}/docs/ops.md"
  KERF_ORT_BACKEND="$<TARGET_FILE:kerf_ort_backend>"
  KERF_PLAIN_BACKEND="$<TARGET_FILE:kerf_plain_backend>")
add_dependencies(kerf_tests kerf_plain_backend)
set_target_properties(kerf_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
gtest_discover_tests(kerf_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 120)

add_executable(kerf_cpp_worker ort/cpp_worker.cc)
target_include_directories(kerf_cpp_worker SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
target_link_libraries(kerf_cpp_worker PRIVATE ${ONNXRUNTIME_LIBRARY})
set_target_properties(kerf_cpp_worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

if(KERF_SANITIZE MATCHES fuzzer)
  add_subdirectory(fuzz)
endif()
