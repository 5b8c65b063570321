#include "client/credentials.h"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

namespace kerf {

std::string EnvironmentVariable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): we only read.
  return value == nullptr ? "" : value;
}

Credentials Credentials::FromEnvironment() {
  Credentials credentials{.ca = EnvironmentVariable("KERF_TLS_CA"),
                          .certificate = EnvironmentVariable("KERF_TLS_CERT"),
                          .key = EnvironmentVariable("KERF_TLS_KEY")};
  if (credentials.certificate.empty() != credentials.key.empty() ||
      (!credentials.key.empty() && credentials.ca.empty())) {
    throw std::invalid_argument("KERF_TLS_CERT and KERF_TLS_KEY need each other, and KERF_TLS_CA");
  }
  // A token that comes from a file often has its line's end.
  std::string token = EnvironmentVariable("KERF_TOKEN");
  token.erase(token.find_last_not_of(" \t\r\n") + 1);
  if (!std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; })) {
    throw std::invalid_argument("KERF_TOKEN must be printable ASCII, without spaces");
  }
  if (!token.empty()) credentials.authorization = "Bearer " + token;
  return credentials;
}

}  // namespace kerf
