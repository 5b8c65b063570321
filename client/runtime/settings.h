#pragma once

#include <chrono>
#include <string>

namespace kerf::runtime {

struct Settings {
  // From $KERF_SERVER and $KERF_TIMEOUT. Throws RpcError if either is malformed.
  static Settings FromEnvironment();

  std::string address;
  // How long to keep trying a server that is away, or to wait for one that has gone silent.
  std::chrono::milliseconds timeout = std::chrono::seconds(30);
};

}  // namespace kerf::runtime
