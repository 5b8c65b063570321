#pragma once

#include <memory>

#include "client/runtime/connection.h"
#include "client/runtime/settings.h"

namespace kerf::runtime {

// The process's connection to the server, opened anew if it is broken or was inherited through a
// fork. It closes with its last user. Thread-safe. Throws RpcError.
std::shared_ptr<Connection> SharedConnection(const Settings& settings);

}  // namespace kerf::runtime
