# Two components. "runtime" does the job on its own, wherever it is moved to. "development" adds what
# find_package(kerf) needs. It comes first, since both have the shared library that bundle.cmake edits.

include(CMakePackageConfigHelpers)

set(libraries kerf_base kerf_client kerf_core kerf_credentials kerf_format_proto kerf_service_proto)
foreach(target ${libraries})
  string(REGEX REPLACE "^kerf_" "" name ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  target_compile_features(${target} INTERFACE cxx_std_20)
endforeach()
install(TARGETS ${libraries} EXPORT kerf DESTINATION lib/kerf COMPONENT development
        INCLUDES DESTINATION include/kerf)
install(DIRECTORY base core DESTINATION include/kerf COMPONENT development FILES_MATCHING PATTERN *.h
        REGEX "base/(files|json|parallel|stopwatch)" EXCLUDE)
install(FILES client/api/client.h client/api/credentials.h DESTINATION include/kerf/client/api
        COMPONENT development)
include(${CMAKE_CURRENT_LIST_DIR}/moved_headers.cmake)
foreach(stem kerf/v1/compiler kerf/caffe2/netdef)
  cmake_path(GET stem PARENT_PATH folder)
  install(FILES ${PROJECT_BINARY_DIR}/proto/${stem}.pb.h DESTINATION include/kerf/${folder}
          COMPONENT development)
endforeach()
install(EXPORT kerf NAMESPACE kerf:: FILE kerfTargets.cmake DESTINATION lib/cmake/kerf
        COMPONENT development)
configure_file(cmake/kerfConfig.cmake.in kerfConfig.cmake @ONLY)
write_basic_package_version_file(kerfConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/kerfConfig.cmake ${PROJECT_BINARY_DIR}/kerfConfigVersion.cmake
        DESTINATION lib/cmake/kerf COMPONENT development)
install(FILES environment.yml DESTINATION lib/cmake/kerf COMPONENT development)

# Whatever the build puts into bin, libexec or lib/kerf belongs to the product, at the same path.
set(product_targets)
set(product_files)
foreach(directory proto backends server client)
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    if(type STREQUAL "EXECUTABLE")
      get_target_property(folder ${target} RUNTIME_OUTPUT_DIRECTORY)
    elseif(type MATCHES "^(SHARED|MODULE)_LIBRARY$")
      get_target_property(folder ${target} LIBRARY_OUTPUT_DIRECTORY)
    else()
      continue()
    endif()
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_BINARY_DIR})
    list(APPEND product_targets ${target})
    list(APPEND product_files ${folder}/$<TARGET_FILE_NAME:${target}>)
    install(PROGRAMS $<TARGET_FILE:${target}> DESTINATION ${folder} COMPONENT runtime)
  endforeach()
endforeach()
add_custom_target(kerf_product)
add_dependencies(kerf_product ${product_targets})

find_program(PATCHELF patchelf REQUIRED)
install(CODE "
  set(files \"${product_files}\")
  set(build \"${PROJECT_BINARY_DIR}\")
  set(environment \"${CMAKE_PREFIX_PATH}\")
  set(patchelf \"${PATCHELF}\")
  set(strip \"${CMAKE_STRIP}\")" COMPONENT runtime)
install(SCRIPT cmake/bundle.cmake COMPONENT runtime)

# Nothing goes into share/kerf, which under ~/.local is the default store.
install(DIRECTORY proto/kerf/v1 DESTINATION share/doc/kerf/proto/kerf COMPONENT runtime)
install(DIRECTORY proto/inference DESTINATION share/doc/kerf/proto COMPONENT runtime)
install(FILES LICENSE README.md DESTINATION share/doc/kerf COMPONENT runtime)
install(DIRECTORY docs DESTINATION share/doc/kerf COMPONENT runtime)
