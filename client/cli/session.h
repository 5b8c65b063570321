#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/cli/flags.h"
#include "client/client.h"

namespace kerf::cli {

// A client of the given server or, if none is given, of a service in this process, which lasts as
// long as the client.
absl::StatusOr<std::shared_ptr<const Client>> OpenClient(const Flags& flags);

}  // namespace kerf::cli
