#pragma once

#include <chrono>
#include <string>

namespace kerf {

// How a client proves who it is, and checks who the server is.
struct Credentials {
  // From $KERF_TOKEN, $KERF_TLS_CA, $KERF_TLS_CERT and $KERF_TLS_KEY. Throws std::invalid_argument,
  // with no secret in it, if they are malformed.
  static Credentials FromEnvironment();

  bool uses_tls() const { return !ca.empty(); }

  // The value of the authorization header, or empty.
  std::string authorization;
  // Paths of PEM files, or empty. The first has the authorities that may sign the server's
  // certificate.
  std::string ca;
  std::string certificate;
  std::string key;

  bool operator==(const Credentials&) const = default;
};

// How long a client keeps trying a server that is away.
inline constexpr std::chrono::seconds kDefaultTimeout(30);
// From $KERF_TIMEOUT. Throws std::invalid_argument if it is malformed.
std::chrono::milliseconds TimeoutFromEnvironment();
// The same for any setting, which the error names.
std::chrono::milliseconds ParseSeconds(const std::string& setting, const std::string& text);

// Empty if it is not set.
std::string EnvironmentVariable(const char* name);

}  // namespace kerf
