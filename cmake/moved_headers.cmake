# A header that has moved since a release is still found under its old path, in this build and in
# an installation.

set(moved_headers ${PROJECT_BINARY_DIR}/moved_headers)

# kerf_moved(<old folder> <new folder> <more text> <name>...)
function(kerf_moved old new more)
  foreach(name ${ARGN})
    file(CONFIGURE OUTPUT ${moved_headers}/${old}/${name}.h
         CONTENT "#pragma once\n\n#include \"${new}/${name}.h\"\n${more}")
  endforeach()
endfunction()

kerf_moved(client client/api "" client credentials)
kerf_moved(core/base base "" address cancel digest dtype file_descriptor limits mutex name_pool
           onnx_op scoped_message size_outputs status suggest text)
kerf_moved(core/passes core/caffe2 "" infer_bodies infer_shapes input_types)
kerf_moved(core/ops core/caffe2/ops "
namespace kerf {
namespace caffe2_ops {
using kerf::SizeFrom, kerf::SizeTo, kerf::With;
}
namespace ops = caffe2_ops;
}
" families fill lowering op op_def segments window)

install(DIRECTORY ${moved_headers}/ DESTINATION include/kerf COMPONENT development)
# For backends, which are built in this tree.
foreach(target kerf_provider kerf_provider_onnx_layout)
  target_include_directories(${target} INTERFACE ${moved_headers})
endforeach()
