#include "client/runtime/settings.h"

#include <charconv>
#include <cmath>
#include <cstdlib>

#include "client/runtime/rpc_error.h"
#include "core/base/address.h"
#include "core/base/text.h"

namespace kerf::runtime {
namespace {

std::chrono::milliseconds ParseTimeout(std::string_view text) {
  constexpr double kOneYear = 365.0 * 24 * 3600;
  double seconds = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), seconds);
  const std::string_view unit(end, text.end());
  const bool in_range = seconds > 0 && seconds <= kOneYear;
  if (error != std::errc() || !in_range || !(unit.empty() || unit == "s")) {
    throw RpcError(Code::kInvalidArgument,
                   "KERF_TIMEOUT is " + Quote(text) + ", but must be a positive number of seconds");
  }
  return std::chrono::milliseconds(std::llround(std::ceil(seconds * 1000)));
}

}  // namespace

Settings Settings::FromEnvironment() {
  const std::string server = EnvironmentVariable("KERF_SERVER");
  Settings settings{.address = server.empty() ? std::string(kDefaultAddress) : server,
                    .credentials = Credentials::FromEnvironment()};
  if (!IsWellFormedAddress(settings.address)) {
    throw RpcError(Code::kInvalidArgument,
                   "KERF_SERVER is " + Quote(server) + ", but must be HOST:PORT or unix:PATH");
  }
  if (const std::string timeout = EnvironmentVariable("KERF_TIMEOUT"); !timeout.empty()) {
    settings.timeout = ParseTimeout(timeout);
  }
  return settings;
}

}  // namespace kerf::runtime
