#pragma once

#include <chrono>
#include <string>

#include "client/credentials.h"

namespace kerf::runtime {

struct Settings {
  // From $KERF_SERVER, $KERF_TIMEOUT and the credentials' variables. Throws if one is malformed.
  static Settings FromEnvironment();

  std::string address;
  Credentials credentials;
  // How long to keep trying a server that is away, or to wait for one that has gone silent.
  std::chrono::milliseconds timeout = std::chrono::seconds(30);

  bool operator==(const Settings&) const = default;
};

}  // namespace kerf::runtime
