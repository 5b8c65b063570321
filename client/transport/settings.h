#pragma once

#include <chrono>
#include <string>

#include "client/api/credentials.h"

namespace kerf::transport {

struct Settings {
  // From $KERF_SERVER unless `server` is given, $KERF_TIMEOUT and the credentials' variables.
  // Throws if one is malformed.
  static Settings FromEnvironment(std::string_view server = {});

  std::string address;
  Credentials credentials;
  // How long to keep trying a server that is away, or to wait for one that has gone silent.
  std::chrono::milliseconds timeout = kDefaultTimeout;

  bool operator==(const Settings&) const = default;
};

}  // namespace kerf::transport
