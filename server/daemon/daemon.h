#pragma once

#include <string>
#include <vector>

#include "server/daemon/listeners.h"
#include "server/rpc/rpc_server.h"

namespace kerf {

struct DaemonOptions {
  Addresses addresses;
  bool insecure = false;
  bool take_over = false;
  TlsFiles tls;
  ServiceOptions service;
  // The program and its arguments, with which SIGUSR2 starts a successor.
  std::vector<std::string> command;
};

// Serves until a signal stops it, or another kerfd takes over. Call it before any thread starts.
absl::Status RunDaemon(const DaemonOptions& options);

}  // namespace kerf
