#include "client/transport/settings.h"

#include "base/address.h"
#include "base/text.h"
#include "client/transport/rpc_error.h"

namespace kerf::transport {

RunTimeout::RunTimeout(std::string_view seconds) {
  const std::string text =
      seconds.empty() ? EnvironmentVariable("KERF_RUN_TIMEOUT") : std::string(seconds);
  if (!text.empty())
    limit_ = ParseSeconds(seconds.empty() ? "KERF_RUN_TIMEOUT" : "kerf.run_timeout", text);
}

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

}  // namespace kerf::transport
