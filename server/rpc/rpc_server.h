#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/service.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace kerf {

// PEM files, which are read again when they change. Without a certificate there is no TLS, and with
// `client_ca` clients need certificates too.
struct TlsFiles {
  std::string certificate;
  std::string key;
  std::string client_ca;
};

// Serves a Service over gRPC, with health and reflection, on the connections that it is given.
class RpcServer {
 public:
  // `service` must outlive the server.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(Service& service,
                                                          const TlsFiles& tls = {});
  // Cancels the calls that are left.
  ~RpcServer();

  void Adopt(FileDescriptor connection);
  std::shared_ptr<grpc::Channel> InProcessChannel();

  // Tells its clients to connect anew, ends their leases, and waits for their calls: see OpenCalls.
  void Drain(std::chrono::steady_clock::time_point since);

 private:
  struct State;
  explicit RpcServer(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace kerf
