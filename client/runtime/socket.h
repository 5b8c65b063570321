#pragma once

#include <string>
#include <utility>

#include "client/runtime/settings.h"
#include "core/base/file_descriptor.h"

namespace kerf::runtime {

// A connected socket that does not block. Throws an UNAVAILABLE RpcError.
FileDescriptor Connect(const Settings& settings);

std::string ErrnoText(int error);

}  // namespace kerf::runtime
