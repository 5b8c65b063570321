# kerf_generate(<variable> <proto> <kind>...) runs protoc on a file under proto/ and appends the
# sources that it writes to <variable>. The kinds are cpp, grpc and upb.
function(kerf_generate variable proto)
  string(REGEX REPLACE "\\.proto$" "" stem ${PROJECT_BINARY_DIR}/proto/${proto})
  set(out ${PROJECT_BINARY_DIR}/proto)
  if(cpp IN_LIST ARGN)
    list(APPEND files ${stem}.pb.cc ${stem}.pb.h)
    list(APPEND flags --cpp_out=${out})
  endif()
  if(grpc IN_LIST ARGN)
    list(APPEND files ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
    list(APPEND flags --grpc_out=${out}
         --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
  endif()
  if(upb IN_LIST ARGN)
    list(APPEND files ${stem}.upb.h ${stem}.upb_minitable.c ${stem}.upb_minitable.h)
    list(APPEND flags --upb_out=${out} --upb_minitable_out=${out}
         --plugin=protoc-gen-upb=$<TARGET_FILE:protobuf::protoc-gen-upb>
         --plugin=protoc-gen-upb_minitable=$<TARGET_FILE:protobuf::protoc-gen-upb_minitable>)
  endif()
  add_custom_command(
    OUTPUT ${files}
    COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR}/proto ${flags} ${proto}
    DEPENDS ${PROJECT_SOURCE_DIR}/proto/${proto})
  set(${variable} ${${variable}} ${files} PARENT_SCOPE)
endfunction()

# kerf_plugin(<target> <version script> <source>...) adds a library for other people's processes. It
# exports only what the script lists, stays loaded once opened, and is then found by its bare name.
function(kerf_plugin target exports)
  add_library(${target} MODULE ${ARGN})
  target_link_options(${target} PRIVATE
    LINKER:--version-script=${exports} LINKER:-z,nodelete LINKER:--as-needed
    LINKER:-soname,$<TARGET_FILE_NAME:${target}>)
  if(NOT KERF_SANITIZE)  # A sanitizer's runtime comes from the program.
    target_link_options(${target} PRIVATE LINKER:-z,defs)
  endif()
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${exports})
endfunction()

function(kerf_onnxifi_library target)
  kerf_plugin(${target} ${PROJECT_SOURCE_DIR}/backends/provider/exports.map ${ARGN})
endfunction()
