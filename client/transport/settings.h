#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "client/api/credentials.h"

namespace kerf::transport {

using Deadline = std::chrono::steady_clock::time_point;
inline constexpr Deadline kNoDeadline = Deadline::max();

// How long one run may take, with its retries. Without a limit, as long as the server lets it.
class RunTimeout {
 public:
  // From $KERF_RUN_TIMEOUT, unless `seconds` is given. Throws if it is malformed.
  explicit RunTimeout(std::string_view seconds = {});

  Deadline FromNow() const {
    return limit_ ? std::chrono::steady_clock::now() + *limit_ : kNoDeadline;
  }

 private:
  std::optional<std::chrono::milliseconds> limit_;
};

struct Settings {
  // From $KERF_SERVER unless `server` is given, $KERF_TIMEOUT and the credentials' variables.
  // Throws if one is malformed.
  static Settings FromEnvironment(std::string_view server = {});

  std::string address;
  Credentials credentials;
  // How long to keep trying a server that is away, or to wait for one that has gone silent.
  std::chrono::milliseconds timeout = kDefaultTimeout;

  bool operator==(const Settings&) const = default;
};

}  // namespace kerf::transport
