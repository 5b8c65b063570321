#pragma once

#include <functional>
#include <string_view>

#include "absl/status/status.h"
#include "server/service.h"

namespace kerf::calls {

// Runs one call, with what every call gets: metrics, a log line, a status in place of an exception,
// and an error text that fits in a header.
absl::Status Serve(Service& service, std::string_view method,
                   const std::function<absl::Status()>& call);

}  // namespace kerf::calls
