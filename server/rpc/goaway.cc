// gRPC has no public call for this, so the file leans on two details of the pinned release. If
// either changes, linking or tests/ort/test_restarts.py fails.

#include "server/rpc/goaway.h"

#include <grpc/byte_buffer.h>
#include <grpcpp/server.h>

// grpc_core::Server::SendGoaways, which is exported, but is in no installed header.
extern "C" void CoreSendGoaways(void* server) asm("_ZN9grpc_core6Server11SendGoawaysEv");

namespace kerf {

void SendGoaways(grpc::Server& server) {
  // It needs gRPC's execution context on the stack, and a buffer frees its slices within one.
  char byte = 0;
  grpc_slice slice = grpc_slice_new_with_user_data(&byte, 1, CoreSendGoaways, server.c_server());
  grpc_byte_buffer* buffer = grpc_raw_byte_buffer_create(&slice, 1);
  grpc_slice_unref(slice);
  grpc_byte_buffer_destroy(buffer);
}

}  // namespace kerf
