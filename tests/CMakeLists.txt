find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# Programs are one folder below the build's, since they find lib/kerf from there.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# Optimizing the tests would only make them slower to build.
add_compile_options(-O0)

# A backend with faults: as ours are, and as a plain library with ONNX's layout and no extensions.
add_library(kerf_faults OBJECT faulty_backend.cc)
target_link_libraries(kerf_faults PUBLIC kerf_ort kerf_credentials)
kerf_onnxifi_library(kerf_faulty)
target_link_libraries(kerf_faulty PRIVATE kerf_faults kerf_provider)
kerf_plugin(kerf_faulty_plain ${CMAKE_CURRENT_SOURCE_DIR}/plain_exports.map)
target_link_libraries(kerf_faulty_plain PRIVATE kerf_faults kerf_provider_onnx_layout)

add_library(no_hard_links MODULE no_hard_links.cc)
add_library(briefly_full MODULE briefly_full.cc)
add_library(openssl_at_exit MODULE openssl_at_exit.cc)
target_link_libraries(openssl_at_exit PRIVATE OpenSSL::Crypto)

add_executable(kerf_echo_worker echo_worker.cc)
target_link_libraries(kerf_echo_worker PRIVATE kerf_state)

add_executable(kerf_cpp_worker ort/cpp_worker.cc)
target_include_directories(kerf_cpp_worker SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
target_link_libraries(kerf_cpp_worker PRIVATE ${ONNXRUNTIME_LIBRARY})

file(GLOB sources CONFIGURE_DEPENDS unit/state/*.cc)
add_executable(kerf_state_tests ${sources})
target_link_libraries(kerf_state_tests PRIVATE kerf_format_proto kerf_state GTest::gmock GTest::gtest_main)
target_compile_definitions(kerf_state_tests PRIVATE KERF_ECHO_WORKER="$<TARGET_FILE:kerf_echo_worker>")
add_dependencies(kerf_state_tests kerf_echo_worker)

file(GLOB sources CONFIGURE_DEPENDS unit/*.cc)
add_executable(kerf_tests ${sources})
target_link_libraries(kerf_tests PRIVATE kerf_cli kerf_kernels kerf_ort ONNX::onnx_proto GTest::gmock GTest::gtest_main)
target_compile_definitions(kerf_tests PRIVATE
  KERF_OPS_DOC="${PROJECT_SOURCE_DIR}/docs/ops.md"
  KERF_ORT_BACKEND="$<TARGET_FILE:kerf_ort_backend>"
  KERF_PLAIN_BACKEND="$<TARGET_FILE:kerf_faulty_plain>")
add_dependencies(kerf_tests kerf_faulty_plain kerf_worker)

foreach(target kerf_state_tests kerf_tests)
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 120)
endforeach()

add_subdirectory(fuzz)
add_subdirectory(unit/client)
