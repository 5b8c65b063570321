cmake_minimum_required(VERSION 3.29)
project(kerf VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_INSTALL_MESSAGE NEVER)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/kerf)

find_package(absl CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(Threads REQUIRED)
find_package(utf8_range CONFIG REQUIRED)

# From its wheel, which is not bundled: users install the same release, or do without.
file(GLOB OPENVINO_ROOT ${CMAKE_PREFIX_PATH}/lib/python3.[1-9][0-9]/site-packages/openvino)
find_package(OpenVINO CONFIG REQUIRED PATHS ${OPENVINO_ROOT}/cmake)
get_target_property(OPENVINO_LIBRARY_NAME openvino::runtime IMPORTED_SONAME_RELEASE)

# The prebuilt gRPC and Abseil lack symbols that their headers need without NDEBUG.
add_compile_definitions(NDEBUG KERF_VERSION="${PROJECT_VERSION}")
set(KERF_SANITIZE "" CACHE STRING "What to pass to -fsanitize, with Clang")
if(KERF_SANITIZE)
  # The prebuilt libraries have the layouts and the symbol names of a plain GCC build.
  add_compile_options(-fsanitize=${KERF_SANITIZE} -fno-sanitize-recover=all -fclang-abi-compat=17)
  add_compile_definitions(NDEBUG_SANITIZER)
  add_link_options(-fsanitize=${KERF_SANITIZE})
endif()

include(cmake/helpers.cmake)

add_subdirectory(proto)

add_compile_options(-Wall -Wextra -Werror -Wno-missing-field-initializers)
include_directories(${PROJECT_SOURCE_DIR})

add_subdirectory(base)
add_subdirectory(core)
add_subdirectory(artifact)
add_subdirectory(kernels)
add_subdirectory(backends)
add_subdirectory(server)
add_subdirectory(client)

include(cmake/install.cmake)

include(CTest)
if(BUILD_TESTING)
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
