#include "client/runtime/settings.h"

#include "client/runtime/rpc_error.h"
#include "core/base/address.h"
#include "core/base/text.h"

namespace kerf::runtime {

Settings Settings::FromEnvironment(std::string_view server) {
  std::string address = server.empty() ? EnvironmentVariable("KERF_SERVER") : std::string(server);
  if (address.empty()) address = kDefaultAddress;
  if (!IsWellFormedAddress(address)) {
    throw RpcError(Code::kInvalidArgument, (server.empty() ? "KERF_SERVER is " : "the server is ") +
                                               Quote(address) +
                                               ", but must be HOST:PORT or unix:PATH");
  }
  return {std::move(address), Credentials::FromEnvironment(), TimeoutFromEnvironment()};
}

}  // namespace kerf::runtime
