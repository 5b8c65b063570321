#include "client/cli/session.h"

#include "core/base/status.h"
#include "server/log.h"
#include "server/rpc/rpc_server.h"
#include "server/service.h"

namespace kerf::cli {

absl::StatusOr<std::shared_ptr<const Client>> OpenClient(const Flags& flags) {
  if (!flags.server.empty()) {
    if (!flags.config.empty())
      return Invalid("--config is for working without a server; give it to kerfd instead");
    KERF_ASSIGN_OR_RETURN(Client client, Client::For(flags.server, Credentials::FromEnvironment()));
    return std::make_shared<const Client>(std::move(client));
  }
  struct Embedded {
    std::unique_ptr<Service> service;
    std::unique_ptr<RpcServer> rpc;
    std::unique_ptr<Client> client;
  };
  SilenceLog();
  const auto embedded = std::make_shared<Embedded>();
  KERF_ASSIGN_OR_RETURN(embedded->service,
                        Service::Open({.config = flags.config, .embedded = true}));
  KERF_ASSIGN_OR_RETURN(embedded->rpc, RpcServer::Start(*embedded->service, ""));
  embedded->client = std::make_unique<Client>(embedded->rpc->InProcessChannel(), "this process");
  return std::shared_ptr<const Client>(embedded, embedded->client.get());
}

}  // namespace kerf::cli
