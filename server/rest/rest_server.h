#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "server/rpc/rpc_server.h"

namespace kerf {

// Serves a Service over HTTP. Each connection has a thread, so a slow client holds up only itself.
class RestServer {
 public:
  // `service` must outlive the server.
  static absl::StatusOr<std::unique_ptr<RestServer>> Start(Service& service, const TlsFiles& tls);
  // Cancels the calls that are left.
  ~RestServer();

  void Adopt(FileDescriptor connection, const SocketAddress& peer);
  // Waits for the calls: see OpenCalls. Once the service is stopping, each closes its connection.
  void Drain(std::chrono::steady_clock::time_point since);

 private:
  class State;
  explicit RestServer(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace kerf
