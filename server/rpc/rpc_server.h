#pragma once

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

// Serves a Service over gRPC, with health and reflection.
class RpcServer {
 public:
  // With an empty address, it can only be reached through InProcessChannel. `service` must outlive
  // the server.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(Service& service,
                                                          const std::string& address,
                                                          const TlsFiles& tls = {});
  // Turns readiness off, ends the leases, and gives running calls some time to finish.
  ~RpcServer();

  // With the port that it got.
  const std::string& address() const;
  std::shared_ptr<grpc::Channel> InProcessChannel();

 private:
  struct State;
  explicit RpcServer(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace kerf
