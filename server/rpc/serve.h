#pragma once

#include <functional>
#include <string_view>

#include "server/rpc/calls.h"

namespace kerf::calls {

// Runs one call, with what every call gets: metrics, a log line, a status in place of an exception,
// and an error text that fits in a header and ends with the line's request id.
absl::Status Serve(Service& service, std::string_view method,
                   const std::function<absl::Status()>& call);

// What the transport knows of a call.
struct Arrival {
  std::string_view method;
  Rights needs;
  std::string_view authorization;
  Cancelled cancelled;
  std::string_view affinity;
};

// The same for a call that needs rights, and that is refused when the server is overloaded.
absl::Status Serve(Service& service, const Arrival& arrival,
                   const std::function<absl::Status(const Call&)>& call);

}  // namespace kerf::calls
