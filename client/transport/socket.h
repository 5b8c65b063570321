#pragma once

#include <string>
#include <utility>

#include "base/file_descriptor.h"
#include "client/transport/settings.h"

namespace kerf::transport {

// A connected socket that does not block. Throws an UNAVAILABLE RpcError.
FileDescriptor Connect(const Settings& settings, Deadline deadline = kNoDeadline);

std::string ErrnoText(int error);

}  // namespace kerf::transport
