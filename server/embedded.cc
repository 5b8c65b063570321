#include "server/embedded.h"

#include "base/status.h"
#include "server/common/log.h"
#include "server/rpc/acceptor.h"
#include "server/rpc/rpc_server.h"
#include "server/service.h"

namespace kerf {

EmbeddedServer::EmbeddedServer() : listener_(std::make_unique<Listener>()) {}
EmbeddedServer::~EmbeddedServer() = default;

absl::StatusOr<std::unique_ptr<EmbeddedServer>> EmbeddedServer::Start(
    const std::filesystem::path& config, const std::filesystem::path& folder) {
  SilenceLog();
  ServiceOptions options{.config = config, .embedded = folder.empty()};
  if (!folder.empty()) options.store = folder / "store";
  std::unique_ptr<EmbeddedServer> server(new EmbeddedServer);
  KERF_ASSIGN_OR_RETURN(server->service_, Service::Open(options));
  KERF_ASSIGN_OR_RETURN(server->rpc_, RpcServer::Start(*server->service_));
  if (folder.empty()) return server;
  KERF_ASSIGN_OR_RETURN(*server->listener_,
                        Listener::Open("unix:" + (folder / "socket").string(), "TMPDIR"));
  const auto adopt = [&rpc = *server->rpc_](FileDescriptor connection,
                                            const SocketAddress& /*peer*/) {
    rpc.Adopt(std::move(connection));
  };
  KERF_ASSIGN_OR_RETURN(server->acceptor_, Acceptor::Start(*server->listener_, adopt));
  return server;
}

absl::StatusOr<std::filesystem::path> EmbeddedServer::DefaultStore() {
  return Volume::DefaultRoot();
}

std::shared_ptr<grpc::Channel> EmbeddedServer::Connect() { return rpc_->InProcessChannel(); }

const std::string& EmbeddedServer::address() const { return listener_->address; }

}  // namespace kerf
