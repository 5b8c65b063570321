#pragma once

#include <map>
#include <string>

#include "server/rpc/listener.h"

namespace kerf {

// What kerfd listens for. systemd and other releases of kerfd know the sockets by these names.
namespace role {
inline constexpr const char* kGrpc = "grpc";
inline constexpr const char* kRest = "rest";
inline constexpr const char* kHttp = "http";
}  // namespace role

// Both by role. An address is as its flag has it, and empty for none.
using Addresses = std::map<std::string, std::string>;
using Listeners = std::map<std::string, Listener>;

}  // namespace kerf
