#pragma once

#include <string_view>

#include "server/daemon/listeners.h"

// The protocols of sd_listen_fds(3) and sd_notify(3). Without systemd, these do nothing.
namespace kerf::systemd {

// A socket that is not named after a role is gRPC's. Call it before any thread or child starts.
absl::StatusOr<Listeners> TakeSockets();

// `state` is lines such as "READY=1".
void Notify(std::string_view state);

}  // namespace kerf::systemd
