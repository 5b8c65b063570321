#pragma once

#include <memory>

#include "client/transport/connection.h"
#include "client/transport/settings.h"

namespace kerf::transport {

// The process's connection to the server, opened anew if it is broken or was inherited through a
// fork. It closes with its last user. Thread-safe. Throws RpcError.
std::shared_ptr<Connection> SharedConnection(const Settings& settings,
                                             Deadline deadline = kNoDeadline);

}  // namespace kerf::transport
