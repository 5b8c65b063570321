add_library(kerf_backends STATIC onnxifi/library.cc onnxifi/loader.cc padding.cc resources.cc)
target_link_libraries(kerf_backends PUBLIC kerf_core PRIVATE ${CMAKE_DL_LIBS})

# The sources that make an ONNXIFI library of a provider, in foxi's layout or in ONNX's.
file(GLOB provider_sources CONFIGURE_DEPENDS provider/*.cc)
add_library(kerf_provider OBJECT ${provider_sources})
target_link_libraries(kerf_provider PUBLIC kerf_base)
add_library(kerf_provider_onnx_layout OBJECT ${provider_sources})
target_link_libraries(kerf_provider_onnx_layout PUBLIC kerf_base)
target_compile_definitions(kerf_provider_onnx_layout PRIVATE KERF_ONNX_LAYOUT)

find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)
find_path(ONNXRUNTIME_INCLUDE onnxruntime_cxx_api.h
  PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)

# For the host's ONNX Runtime too.
add_library(kerf_lookup_op STATIC ort/lookup_op/op.cc)
target_include_directories(kerf_lookup_op SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
target_link_libraries(kerf_lookup_op PRIVATE kerf_kernels)

file(GLOB ort_sources CONFIGURE_DEPENDS ort/*.cc ort/link/*.cc ort/providers/*.cc)
list(FILTER ort_sources EXCLUDE REGEX "/provider\\.cc$")
add_library(kerf_ort STATIC ${ort_sources})
target_include_directories(kerf_ort SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
target_link_libraries(kerf_ort PUBLIC kerf_backends ONNX::onnx ONNX::onnx_proto ${ONNXRUNTIME_LIBRARY}
  PRIVATE kerf_lookup_op nlohmann_json::nlohmann_json)

kerf_onnxifi_library(kerf_ort_backend ort/provider.cc)
target_link_libraries(kerf_ort_backend PRIVATE kerf_ort kerf_provider)

file(GLOB openvino_sources CONFIGURE_DEPENDS openvino/*.cc)
kerf_onnxifi_library(kerf_openvino_backend ${openvino_sources})
target_link_libraries(kerf_openvino_backend PRIVATE kerf_files kerf_ort kerf_provider openvino::runtime)
# Where an installation without Python has it too.
file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
file(CREATE_LINK ${OPENVINO_ROOT}/libs ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/openvino SYMBOLIC)

kerf_onnxifi_library(kerf_local_onnxifi ort/local_stage.c)
target_link_libraries(kerf_local_onnxifi PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
add_dependencies(kerf_local_onnxifi kerf_ort_backend)
set_target_properties(kerf_local_onnxifi PROPERTIES
  OUTPUT_NAME onnxifi LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/local)
