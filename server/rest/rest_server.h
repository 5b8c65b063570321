#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/rpc/rpc_server.h"

namespace kerf {

// Serves a Service over HTTP. Each connection has a thread, so a slow client holds up only itself.
class RestServer {
 public:
  // `service` must outlive the server.
  static absl::StatusOr<std::unique_ptr<RestServer>> Start(Service& service,
                                                           const std::string& address,
                                                           const TlsFiles& tls);
  // Takes no more connections, and gives running calls some time to finish.
  ~RestServer();

  // With the port that it got.
  const std::string& address() const;

 private:
  class State;
  explicit RestServer(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace kerf
