add_custom_target(kerf_fuzzers)
foreach(name caffe2_import onnx_import text_form payload run_request)
  # Without libFuzzer they cannot be linked, but they are still linted.
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.cc)
  target_link_libraries(fuzz_${name} PRIVATE $<IF:$<STREQUAL:${name},run_request>,kerf_server,kerf_core>)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(kerf_fuzzers fuzz_${name})
endforeach()
add_dependencies(fuzz_run_request kerf_worker)
