#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/link/machine_store.h"
#include "server/planning/op_counts.h"
#include "server/planning/source.h"

namespace grpc {
class Channel;
}  // namespace grpc

// All that the command line knows of the server.
namespace kerf {

class Acceptor;
struct Listener;
class RpcServer;
class Service;

// The service inside a command that was given no server. It logs nothing.
class EmbeddedServer {
 public:
  // Without a `folder`, it has the default store and compiles nothing. With one, it keeps its store
  // there, compiles, and listens on a socket there.
  static absl::StatusOr<std::unique_ptr<EmbeddedServer>> Start(const std::filesystem::path& config,
                                                               const std::filesystem::path& folder);
  static absl::StatusOr<std::filesystem::path> DefaultStore();
  ~EmbeddedServer();
  EmbeddedServer(const EmbeddedServer&) = delete;
  EmbeddedServer& operator=(const EmbeddedServer&) = delete;

  std::shared_ptr<grpc::Channel> Connect();
  // Empty unless it listens.
  const std::string& address() const;

 private:
  EmbeddedServer();

  std::unique_ptr<Service> service_;
  std::unique_ptr<RpcServer> rpc_;
  std::unique_ptr<Listener> listener_;
  std::unique_ptr<Acceptor> acceptor_;
};

}  // namespace kerf
